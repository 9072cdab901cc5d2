"""The HTTP door. Dialects only rename: every rule is in `admission`."""
