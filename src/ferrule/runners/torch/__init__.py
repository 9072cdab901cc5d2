"""Transformers' own model code over our KV pages. It needs the extra `torch`."""
