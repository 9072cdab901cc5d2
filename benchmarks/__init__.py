"""Benchmarks. Run them from the repository's root, as `python -m benchmarks.race`."""

MEASURED_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # the one that the figures in docs/performance.md are for
