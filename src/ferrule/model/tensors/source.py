"""Tensors that are read piece by piece, so that loading never holds a whole checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ferrule.core.types import Floats

FLOAT_DTYPES = ("bfloat16", "float16", "float32")


@dataclass(frozen=True)
class Tensor:
    """Rows of equal size, one after another in a file."""

    name: str
    path: Path
    offset: int
    dtype: str  # one of FLOAT_DTYPES, or else the file's own word for it
    shape: tuple[int, ...]
    size: int  # in bytes

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Raw bytes, since NumPy has no bfloat16."""
        row_bytes = self.size // self.shape[0]
        raw = np.fromfile(self.path, np.uint8, (stop - start) * row_bytes, offset=self.offset + start * row_bytes)
        return raw.reshape(stop - start, row_bytes)

    def float_rows(self, start: int, stop: int) -> Floats:
        raw = self.rows(start, stop)
        if self.dtype == "bfloat16":
            return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return raw.view(self.dtype).astype(np.float32)


@dataclass(frozen=True)
class TensorSource:
    """What the reader of each kind of file returns."""

    files: Sequence[Path]
    tensors: Mapping[str, Tensor]  # by the names that Transformers gives them
