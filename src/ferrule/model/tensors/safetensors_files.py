"""Finds the tensors in safetensors files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import safetensors

from ferrule.core.errors import StartupError, first_line
from ferrule.model.checkpoint import damaged
from ferrule.model.tensors.source import Tensor, TensorSource

_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


def read_safetensors(paths: Sequence[Path]) -> TensorSource:
    return TensorSource(paths, {tensor.name: tensor for path in paths for tensor in _tensors_in(path)})


def _tensors_in(path: Path) -> list[Tensor]:
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:  # the library vets the header
            return read_header(file, path)
    except safetensors.SafetensorError as error:
        raise damaged(path, first_line(error)) from error
    except OSError as error:
        raise StartupError(f"{path} cannot be read ({first_line(error)}); check its permissions.") from error


def read_header(stream: BinaryIO, path: Path) -> list[Tensor]:
    length, tensors = int.from_bytes(stream.read(8), "little"), []
    try:
        header = json.loads(stream.read(min(length, _MOST_HEADER_BYTES)))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            dtype = _DTYPES.get(entry["dtype"], entry["dtype"])
            tensors.append(Tensor(name, path, 8 + length + start, dtype, tuple(entry["shape"]), end - start))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, "its header is not that of a safetensors file") from error
    return tensors
