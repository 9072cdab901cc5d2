"""Scheduling, sampling and detokenizing, on one thread that owns all of their state."""
