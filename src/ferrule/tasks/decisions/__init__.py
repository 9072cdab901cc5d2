"""Typed questions about a state, answered with a probability for each option and with nothing generated."""
