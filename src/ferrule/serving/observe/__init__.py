"""Request logs, metrics and traces. Observers only read, and never keep a request waiting."""
