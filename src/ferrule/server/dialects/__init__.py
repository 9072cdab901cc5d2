"""The wire protocols. Each only renames: every rule is in `admission`."""
