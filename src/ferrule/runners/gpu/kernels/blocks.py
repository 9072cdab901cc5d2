"""How the kernels that work row by row share out their work."""

from __future__ import annotations

import triton

BLOCK = 1024  # values for one program


def blocks_of_runs(runs: int, width: int) -> tuple[tuple[int], int, int]:
    """The grid, and how many runs and columns a program takes. A run is a row, or one head of a row."""
    columns = triton.next_power_of_2(width)
    together = max(1, BLOCK // columns)
    return (triton.cdiv(runs, together),), together, columns
