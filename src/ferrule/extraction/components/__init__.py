"""Whatever fills fields of a record."""
