"""Parses and vets the header of one GGUF file. The gguf package's reader takes seconds for a vocabulary."""

from __future__ import annotations

import itertools
import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ferrule.core.errors import StartupError, brief
from ferrule.model.checkpoint import damaged
from ferrule.model.tensors.source import BLOCK_DTYPES, Tensor

_DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"} | {name.upper(): name for name in BLOCK_DTYPES}
_TYPE_NAMES = {kind.value: kind.name for kind in GGMLQuantizationType}
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_VERSIONS = (2, 3)
_MOST_BYTES = 64 << 20  # four times the header of the largest vocabularies
_MOST_ITEMS = 4 << 20
_MOST_DIMENSIONS = 4


@dataclass(frozen=True)
class Header:
    values: dict[str, Any]
    tensors: list[Tensor]


def read_header(stream: BinaryIO, path: Path) -> Header:
    """`path` is where the file is, or will be once it is downloaded."""
    reader = _Reader(stream, path)
    magic = stream.read(4)
    if magic != b"GGUF":
        is_pointer = magic + stream.read(19) == b"version https://git-lfs"
        raise damaged(path, "it is a Git LFS pointer" if is_pointer else "it does not begin as a GGUF file does")
    version = reader.number("I")
    if version not in _VERSIONS:
        kind = "a big-endian GGUF file" if version >> 24 in _VERSIONS else f"in version {version} of GGUF"
        raise StartupError(f"{path} is {kind}; use a little-endian file of version 2 or 3.")
    tensor_count, value_count = reader.count(), reader.count()
    values: dict[str, Any] = {}
    for _ in range(value_count):
        key = reader.string()
        if key in values:
            raise damaged(path, f"it sets {brief(key)} twice")
        values[key] = reader.value(reader.number("I"))
    entries = [reader.tensor_entry() for _ in range(tensor_count)]
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise damaged(path, f"its general.alignment is {brief(alignment)}")
    start = stream.tell() + -stream.tell() % alignment
    tensors = [_tensor(path, name, shape, kind, start + offset) for name, shape, kind, offset in entries]
    _check_places(tensors, alignment, reader.size)
    return Header(values, tensors)


def _tensor(path: Path, name: str, shape: tuple[int, ...], kind: int, offset: int) -> Tensor:
    type_name = _TYPE_NAMES.get(kind, f"type number {kind}")
    if type_name not in _DTYPES:
        raise StartupError(
            f"{path.name} stores {name} as {type_name}, which is not implemented; use a file such as Q4_K_M or Q8_0, "
            f"whose tensors are all among {', '.join(_DTYPES)}."
        )
    block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
    if 0 in shape or shape[-1] % block_values or (len(shape) == 1 and block_values > 1):
        raise damaged(path, f"{name} has shape {shape}, which {type_name} cannot hold")
    return Tensor(name, path, offset, _DTYPES[type_name], shape, math.prod(shape) // block_values * block_bytes)


def _check_places(tensors: list[Tensor], alignment: int, file_size: int) -> None:
    ordered = sorted(tensors, key=lambda tensor: tensor.offset)
    for first, second in itertools.pairwise(ordered):
        if not 0 <= second.offset - first.offset - first.size < alignment:
            raise damaged(first.path, f"{second.name} does not begin where {first.name} ends")
    if ordered and (end := ordered[-1].offset + ordered[-1].size) > file_size:
        raise damaged(ordered[-1].path, f"it is cut short, at {file_size:,} of {end:,} bytes")


class _Reader:
    """No length is believed until the file is known to hold that much."""

    def __init__(self, stream: BinaryIO, path: Path) -> None:
        self._stream, self._path = stream, path
        self.size = stream.seek(0, os.SEEK_END)
        self._left = min(self.size, _MOST_BYTES) - len(b"GGUF")
        stream.seek(0)

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]

    def count(self) -> int:
        count: int = self.number("Q")
        if count > _MOST_ITEMS:
            raise damaged(self._path, f"its header claims a list of {count:,} items")
        return count

    def string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.number(self._code(kind))
        kind, count = self.number("I"), self.count()
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        dtype = np.dtype(f"<{self._code(kind)}")
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist()

    def tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        """Its name, shape, type and offset."""
        name, dimensions = self.string(), self.number("I")
        if not 1 <= dimensions <= _MOST_DIMENSIONS or not name.isprintable():
            raise damaged(self._path, f"it lists a tensor {brief(name)} of {dimensions} dimensions")
        innermost_first = [self.number("Q") for _ in range(dimensions)]
        return name, tuple(reversed(innermost_first)), self.number("I"), self.number("Q")

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise damaged(self._path, f"its header has a value of the unknown type {kind}")
        return _NUMBERS[kind]

    def _take(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise damaged(self._path, "it is cut short within its header, or a length there is wrong")
        return self._stream.read(size)
