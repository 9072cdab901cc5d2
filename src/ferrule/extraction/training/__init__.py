"""Fitting components to examples, and choosing among them."""
