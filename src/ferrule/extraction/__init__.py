"""From texts to records: a schema, the components that fill its fields, and choosing among them."""
