"""The one gate: every rule that turns a caller's input into a `Request` or a `Refusal`."""
