"""A stated precision: rows that are checked, the bound that they give, and which records it accepts."""
