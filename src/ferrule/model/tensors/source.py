"""Tensors that are read piece by piece, so that loading never holds a whole checkpoint."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ferrule.core.types import Floats

FLOAT_DTYPES = ("bfloat16", "float16", "float32")
# GGUF's quantized types. A row is a whole number of blocks, each with its own scales.
BLOCK_DTYPES = (
    *("q8_0", "q4_0", "q4_1", "q5_0", "q5_1"),
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq4_nl", "iq4_xs", "mxfp4"),
)


@dataclass(frozen=True)
class Tensor:
    """Rows of equal size, one after another in a file."""

    name: str
    path: Path
    offset: int
    dtype: str  # one of FLOAT_DTYPES or BLOCK_DTYPES, or else the file's own word for it
    shape: tuple[int, ...]  # in values, whatever their size
    size: int  # in bytes

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        """The bytes as they are stored, since NumPy has neither bfloat16 nor blocks."""
        row_bytes = self.size // self.shape[0]
        raw = np.fromfile(self.path, np.uint8, (stop - start) * row_bytes, offset=self.offset + start * row_bytes)
        return raw.reshape(stop - start, row_bytes)

    def float_rows(self, start: int, stop: int) -> Floats:
        raw = self.rows(start, stop)
        if self.dtype in BLOCK_DTYPES:
            import gguf  # slow to import, and safetensors need none of it

            return gguf.dequantize(raw, gguf.GGMLQuantizationType[self.dtype.upper()])
        if self.dtype == "bfloat16":
            return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return raw.view(self.dtype).astype(np.float32)


@dataclass(frozen=True)
class TensorSource:
    """What the reader of each kind of file returns."""

    files: Sequence[Path]
    tensors: Mapping[str, Tensor]  # by the names that Transformers gives them

    @property
    def main_dtype(self) -> str:
        """The type of float that most of the weights have."""
        sizes = Counter[str]()
        for tensor in self.tensors.values():
            sizes[tensor.dtype] += tensor.size
        return max(FLOAT_DTYPES, key=sizes.__getitem__)
