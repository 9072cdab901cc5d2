"""The HTTP client, for the commands that take a URL."""
