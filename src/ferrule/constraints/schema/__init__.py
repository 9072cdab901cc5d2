"""JSON Schema, narrowed to a small set of shapes whose documents all satisfy it."""
