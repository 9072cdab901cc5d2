"""Deciding, classifying and scoring, which the library and the server share."""
