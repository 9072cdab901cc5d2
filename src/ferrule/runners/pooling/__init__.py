"""From what a model computes for a whole text to its embedding, classes or score, on any runner."""
