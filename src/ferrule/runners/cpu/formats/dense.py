"""Weights in the floating-point type that the checkpoint stores."""

from __future__ import annotations

from ferrule._native import Dtype
from ferrule.core.types import Floats


class Dense:
    quantization = "none"
    worth_caching = False

    def __init__(self, stored: str) -> None:
        self.dtype = Dtype[stored]
        self.sources: tuple[str, ...] = (stored,)

    def rounded(self, weights: Floats) -> Floats:
        return weights

    def rounded_inputs(self, rows: Floats) -> Floats:
        return rows
