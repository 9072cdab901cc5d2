"""Dates and amounts, read from the text that a model has quoted. Each is right, or fails with its cause."""
