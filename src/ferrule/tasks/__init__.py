"""Extraction, classification and scoring, built from plain requests."""
