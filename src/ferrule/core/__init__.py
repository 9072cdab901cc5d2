"""Foundations: errors, settings and the types that every other folder shares."""
