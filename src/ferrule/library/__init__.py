"""The Python API: the server's admission and engine, without the server."""
