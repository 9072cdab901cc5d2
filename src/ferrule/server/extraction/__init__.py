"""`POST /v1/extract`. Only `route` is imported at a server's start; the rest brings all of `extraction/`."""
