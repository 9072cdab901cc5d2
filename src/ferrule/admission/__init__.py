"""The one gate: every rule that turns a caller's draft into a `Request` or a `Refusal`."""
