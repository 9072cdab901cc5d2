"""The block types of GGUF files, whose weights keep their values, and activations of 8 bits in the same groups."""

from __future__ import annotations

from ferrule._native import Dtype
from ferrule.core.types import Floats
from ferrule.runners.cpu.formats.groups import in_groups, joined, rounded_activations


class Blocks:
    worth_caching = False

    def __init__(self, stored: str) -> None:
        self.dtype = Dtype[stored]
        self.quantization = stored
        self.sources: tuple[str, ...] = (stored,)
        self._group = 16 if stored in ("q2_k", "q3_k", "q6_k") else 32  # the inputs that share a scale

    def rounded(self, weights: Floats) -> Floats:
        return weights

    def rounded_inputs(self, rows: Floats) -> Floats:
        return joined(rounded_activations(in_groups(rows, self._group)), rows.shape[1])
