"""Tensors made of the rows of others. Whole rows move, so quantized blocks stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ferrule.core.errors import StartupError
from ferrule.core.types import Floats
from ferrule.model.tensors.source import Tensor


def row_range(tensor: Tensor, start: int, stop: int) -> Tensor:
    """Of a tensor as it lies in its file."""
    row_bytes = tensor.size // tensor.shape[0]
    shape, size = (stop - start, *tensor.shape[1:]), (stop - start) * row_bytes
    return replace(tensor, offset=tensor.offset + start * row_bytes, shape=shape, size=size)


def reordered(tensor: Tensor, order: NDArray[np.intp]) -> Tensor:
    """Row `n` is the tensor's row `order[n]`."""
    return _Reordered(tensor.name, tensor.path, tensor.offset, tensor.dtype, tensor.shape, tensor.size, tensor, order)


def joined(parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    if odd := [part for part in parts if (part.dtype, part.shape[1:]) != (first.dtype, first.shape[1:])]:
        raise StartupError(
            f"{first.name} ({first.dtype}, {first.shape}) and {odd[0].name} ({odd[0].dtype}, {odd[0].shape}) are one "
            "matrix in this model, so their type and width must agree; use another file."
        )
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    size = sum(part.size for part in parts)
    return _Joined(first.name, first.path, first.offset, first.dtype, shape, size, tuple(parts))


def computed(tensor: Tensor, function: Callable[[Floats], Floats]) -> Tensor:
    """Each value is a function of the stored one, in float32."""
    size = 4 * int(np.prod(tensor.shape))
    return _Computed(tensor.name, tensor.path, tensor.offset, "float32", tensor.shape, size, tensor, function)


@dataclass(frozen=True, eq=False)
class _Reordered(Tensor):
    stored: Tensor
    order: NDArray[np.intp]

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        wanted = self.order[start:stop]
        first = int(wanted.min())
        return self.stored.rows(first, int(wanted.max()) + 1)[wanted - first]


@dataclass(frozen=True, eq=False)
class _Joined(Tensor):
    parts: tuple[Tensor, ...]

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        found = []
        for part in self.parts:
            if start < part.shape[0] and stop > 0:
                found.append(part.rows(max(start, 0), min(stop, part.shape[0])))
            start, stop = start - part.shape[0], stop - part.shape[0]
        return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class _Computed(Tensor):
    stored: Tensor
    function: Callable[[Floats], Floats]

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        with np.errstate(all="ignore"):  # whoever reads them names values that are not finite
            return self.function(self.stored.float_rows(start, stop)).view(np.uint8)
