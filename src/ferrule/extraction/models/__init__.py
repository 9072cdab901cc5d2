"""Generating and embedding, with the engine in this process or over HTTP."""
