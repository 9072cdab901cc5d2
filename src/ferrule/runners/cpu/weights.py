"""Packs a checkpoint's matrices into the kernels' layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ferrule import _native
from ferrule.core import machine
from ferrule.core.types import Floats
from ferrule.model.checkpoint import damaged
from ferrule.model.tensors.inventory import Inventory
from ferrule.model.tensors.source import Tensor
from ferrule.runners.cpu.formats.protocol import WeightFormat
from ferrule.runners.cpu.weight_cache import WeightCache

_SLAB_BYTES = 4 << 20
_ALIGNMENT = 64


class Weights:
    """Hands out each tensor by name and shape. Matrices lie in one region, in the order they are asked for."""

    def __init__(
        self, tensors: Mapping[str, Tensor], processor: _native.Processor, formats: Mapping[str, WeightFormat]
    ) -> None:
        """`formats` has one for each stored type that can be read."""
        self.inventory = Inventory(tensors, formats)
        self._processor = processor
        self._formats = formats
        self.was_cached = False
        self.used_bytes = 0
        sizes = Counter[WeightFormat]()
        for tensor in tensors.values():
            if len(tensor.shape) == 2 and tensor.dtype in formats:
                sizes[formats[tensor.dtype]] += _room(*tensor.shape, formats[tensor.dtype])
        self.most_bytes = sizes.total()
        self.main_format = max(sizes, key=sizes.__getitem__, default=formats["float32"])
        self.layout = sorted(each.dtype.name for each in sizes)

    @cached_property
    def _region(self) -> NDArray[np.uint8]:
        return machine.reserve(self.most_bytes)

    @contextmanager
    def unpacked(self) -> Iterator[None]:
        """Matrices that are asked for within this are checked, but not read."""
        self.was_cached = True
        yield
        self.was_cached, self.used_bytes = False, 0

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

    def floats(self, name: str, *shape: int) -> Floats:
        """A small tensor, which is not packed."""
        tensor = self.inventory.take(name, shape)
        values = tensor.float_rows(0, shape[0]).reshape(shape)
        if not np.isfinite(values).all():
            raise damaged(tensor.path, f"{name} holds values that are not finite")
        return values

    def matrix(self, name: str, outputs: int, inputs: int) -> _native.Matrix:
        return self._stack([self.inventory.take(name, (outputs, inputs))], inputs)

    def matrices(self, outputs: Mapping[str, int], inputs: int) -> list[_native.Matrix]:
        """The named tensors, each with its number of outputs. Neighbours of one format are stacked into one matrix."""
        parts = [self.inventory.take(name, (rows, inputs)) for name, rows in outputs.items()]
        return [self._stack(list(run), inputs) for _, run in groupby(parts, lambda part: self._formats[part.dtype])]

    def _stack(self, parts: Sequence[Tensor], inputs: int) -> _native.Matrix:
        weight_format = self._formats[parts[0].dtype]
        total, dtype = sum(part.shape[0] for part in parts), weight_format.dtype
        panels = self._region[self.used_bytes :][: _native.packed_bytes(total, inputs, dtype)]
        self.used_bytes += _room(total, inputs, weight_format)
        stored = parts[0].dtype if len({part.dtype for part in parts}) == 1 else "float32"
        written = 0
        for tensor, slab in () if self.was_cached else self._slabs(parts, inputs, stored):
            size = _native.packed_bytes(len(slab), inputs, dtype)
            if not self._processor.pack(slab, _native.Dtype[stored], dtype, panels[written:][:size]):
                raise damaged(tensor.path, f"{tensor.name} holds values that are not finite")
            written += size
        return _native.Matrix(panels, total, inputs, dtype)

    def _slabs(self, parts: Sequence[Tensor], inputs: int, dtype: str) -> Iterator[tuple[Tensor, NDArray[np.uint8]]]:
        """The stacked rows, a few whole panels at a time. `dtype` is their own, or float32."""
        step = max(1, _SLAB_BYTES // (4 * inputs * _native.LANES)) * _native.LANES
        rest = None
        for tensor in parts:
            for start in range(0, tensor.shape[0], step):
                stop = min(start + step, tensor.shape[0])
                as_stored = tensor.dtype == dtype
                slab = tensor.rows(start, stop) if as_stored else tensor.float_rows(start, stop).view(np.uint8)
                slab = slab if rest is None else np.concatenate([rest, slab])
                whole = len(slab) - len(slab) % _native.LANES
                rest = slab[whole:] if whole < len(slab) else None
                if whole:
                    yield tensor, slab[:whole]
        if rest is not None:
            yield parts[-1], rest


def float_matrix(processor: _native.Processor, values: Floats) -> _native.Matrix:
    """A small one, which is neither rounded nor cached."""
    (outputs, inputs), dtype = values.shape, _native.Dtype.float32
    panels = np.empty(_native.packed_bytes(outputs, inputs, dtype), np.uint8)
    processor.pack(values.view(np.uint8), dtype, dtype, panels)
    return _native.Matrix(panels, outputs, inputs, dtype)


def _room(outputs: int, inputs: int, weight_format: WeightFormat) -> int:
    size = _native.packed_bytes(max(1, outputs), max(1, inputs), weight_format.dtype)
    return size + -size % _ALIGNMENT
