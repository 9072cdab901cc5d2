"""Finds the tensors in safetensors files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import safetensors

from ferrule.core.errors import StartupError, first_line
from ferrule.model.checkpoint import damaged
from ferrule.model.tensors.source import Tensor, TensorSource

_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


def read_safetensors(paths: Sequence[Path]) -> TensorSource:
    return TensorSource(paths, {tensor.name: tensor for path in paths for tensor in _tensors_in(path)})


def _tensors_in(path: Path) -> Iterator[Tensor]:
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
        dtype = _DTYPES.get(entry["dtype"], entry["dtype"])
        yield Tensor(name, path, 8 + length + start, dtype, tuple(entry["shape"]), end - start)
