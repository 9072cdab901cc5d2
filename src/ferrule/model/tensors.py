"""Reads safetensors files piece by piece, so that loading never holds a whole checkpoint."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
from numpy.typing import NDArray

from ferrule.core.errors import StartupError, first_line
from ferrule.core.types import Floats
from ferrule.model.checkpoint import damaged

ITEM_BYTES = {"BF16": 2, "F16": 2, "F32": 4}


@dataclass(frozen=True)
class Tensor:
    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    size: int  # in bytes

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Raw bytes, since NumPy has no bfloat16."""
        row_bytes = math.prod(self.shape[1:]) * ITEM_BYTES[self.dtype]
        raw = np.fromfile(self.path, np.uint8, (stop - start) * row_bytes, offset=self.offset + start * row_bytes)
        return raw.reshape(stop - start, row_bytes)

    def float_rows(self, start: int, stop: int) -> Floats:
        raw = self.rows(start, stop)
        if self.dtype == "BF16":
            return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return raw.view(np.float16 if self.dtype == "F16" else np.float32).astype(np.float32)


def index_tensors(paths: Iterable[Path]) -> dict[str, Tensor]:
    tensors = {}
    for path in paths:
        try:
            with safetensors.safe_open(path, "numpy"), path.open("rb") as file:  # the library vets the header
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(length))
        except safetensors.SafetensorError as error:
            raise damaged(path, first_line(error)) from error
        except OSError as error:
            raise StartupError(f"{path} cannot be read ({first_line(error)}); check its permissions.") from error
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            tensors[name] = Tensor(name, path, 8 + length + start, entry["dtype"], tuple(entry["shape"]), end - start)
    return tensors
