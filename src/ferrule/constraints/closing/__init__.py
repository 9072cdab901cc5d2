"""Finds the rest of a valid answer from any point in it."""
