"""Constraints on an answer: what they say, how they compile, and how they steer decoding."""
