"""Packs a checkpoint's matrices into the kernels' layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ferrule import _native
from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.types import Floats
from ferrule.model.checkpoint import damaged
from ferrule.model.tensors import ITEM_BYTES, Tensor
from ferrule.runners.cpu.weight_cache import WeightCache

_DTYPES = {"BF16": _native.Dtype.bfloat16, "F16": _native.Dtype.float16, "F32": _native.Dtype.float32}
_SLAB_BYTES = 4 << 20
_ALIGNMENT = 64


class Weights:
    """Hands out each tensor by name and shape. Matrices lie in one region, in the order they are asked for."""

    def __init__(self, tensors: Mapping[str, Tensor], processor: _native.Processor, quantize: bool) -> None:
        self._tensors = tensors
        self._processor = processor
        self._quantize = quantize
        self._unused = set(tensors)
        self.was_cached = False
        self.used_bytes = 0
        matrices = [tensor for tensor in tensors.values() if len(tensor.shape) == 2 and tensor.dtype in _DTYPES]
        self._mixed = len({tensor.dtype for tensor in matrices}) > 1
        self.most_bytes = sum(self._room(tensor.shape[0], tensor.shape[1], tensor.dtype) for tensor in matrices)

    @cached_property
    def _region(self) -> NDArray[np.uint8]:
        return machine.reserve(self.most_bytes)

    @contextmanager
    def through(self, cache: WeightCache, threads: int, maps: bool) -> Iterator[None]:
        """Matrices that are asked for within this come from the cache, or go into it."""
        self.used_bytes = 0
        if maps and (mapped := cache.mapped()) is not None:
            self._region, self.was_cached = mapped, True
        elif not maps:
            self.was_cached = cache.restore(self._region, threads)
        yield
        if not self.was_cached:
            cache.save(self._region[: self.used_bytes])

    def vector(self, name: str, size: int) -> Floats:
        tensor = self._take(name, (size,))
        values = tensor.float_rows(0, size).ravel()
        if not np.isfinite(values).all():
            raise damaged(tensor.path, f"{name} holds values that are not finite")
        return values

    def matrix(self, outputs: Mapping[str, int], inputs: int) -> _native.Matrix:
        """The named tensors, each with its number of outputs, stacked into one matrix."""
        parts = [self._take(name, (rows, inputs)) for name, rows in outputs.items()]
        total, dtype = sum(outputs.values()), self._packed_dtype(parts[0].dtype)
        panels = self._region[self.used_bytes :][: _native.packed_bytes(total, inputs, dtype)]
        self.used_bytes += self._room(total, inputs, parts[0].dtype)
        written = 0
        for tensor, slab in () if self.was_cached else self._slabs(parts, inputs):
            size = _native.packed_bytes(len(slab), inputs, dtype)
            if not self._processor.pack(slab, self._source_dtype(tensor.dtype), dtype, panels[written:][:size]):
                raise damaged(tensor.path, f"{tensor.name} holds values that are not finite")
            written += size
        return _native.Matrix(panels, total, inputs, dtype)

    def require_all_used(self, ignorable: tuple[str, ...]) -> None:
        """A tensor that nothing reads stands for a feature that would be silently skipped."""
        if unused := sorted(name for name in self._unused if not name.endswith(ignorable)):
            raise StartupError(f"The tensor {unused[0]} is not implemented for this config.json; use another model.")

    def _slabs(self, parts: Sequence[Tensor], inputs: int) -> Iterator[tuple[Tensor, NDArray[np.uint8]]]:
        """The stacked rows, a few whole panels at a time."""
        step = max(1, _SLAB_BYTES // (4 * inputs * _native.LANES)) * _native.LANES
        rest = None
        for tensor in parts:
            for start in range(0, tensor.shape[0], step):
                stop = min(start + step, tensor.shape[0])
                slab = tensor.float_rows(start, stop).view(np.uint8) if self._mixed else tensor.rows(start, stop)
                slab = slab if rest is None else np.concatenate([rest, slab])
                whole = len(slab) - len(slab) % _native.LANES
                rest = slab[whole:] if whole < len(slab) else None
                if whole:
                    yield tensor, slab[:whole]
        if rest is not None:
            yield parts[-1], rest

    def _take(self, name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._tensors.get(name)
        if tensor is None:
            raise StartupError(f"The weights lack {name}, which config.json calls for; download the model again.")
        if tensor.dtype not in ITEM_BYTES:
            raise StartupError(f"{name} is stored as {tensor.dtype}; use a checkpoint in bfloat16, float16 or float32.")
        if tensor.shape != shape:
            raise StartupError(f"{name} has shape {tensor.shape}, but config.json says {shape}; use matching files.")
        self._unused.discard(name)
        return tensor

    def _source_dtype(self, stored: str) -> _native.Dtype:
        return _native.Dtype.float32 if self._mixed else _DTYPES[stored]

    def _packed_dtype(self, stored: str) -> _native.Dtype:
        return _native.Dtype.int8 if self._quantize else self._source_dtype(stored)

    def _room(self, outputs: int, inputs: int, stored: str) -> int:
        size = _native.packed_bytes(max(1, outputs), max(1, inputs), self._packed_dtype(stored))
        return size + -size % _ALIGNMENT
