"""What loading needs to know of a weight format. Its layout and its kernels are in csrc/formats/."""

from __future__ import annotations

from typing import Protocol

from ferrule._native import Dtype
from ferrule.core.types import Floats


class WeightFormat(Protocol):
    dtype: Dtype
    quantization: str  # as --quantization and /server_info say it
    sources: tuple[str, ...]  # the stored dtypes that it can be packed from
    worth_caching: bool  # whether packing takes longer than reading what was packed

    def rounded(self, weights: Floats) -> Floats:
        """The slow twin of packing: the values that the kernels will multiply by."""

    def rounded_inputs(self, rows: Floats) -> Floats:
        """The slow twin of preparing activations: the values that the kernels will multiply."""
