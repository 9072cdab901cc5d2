"""Benchmarks. Run them from the repository's root, as `python -m benchmarks.race`."""

MEASURED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # what a benchmark runs unless it is given another
