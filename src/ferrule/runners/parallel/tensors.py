"""A checkpoint's tensors, as one rank reads them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ferrule.core.errors import StartupError
from ferrule.model.tensors.source import Tensor, TensorSource
from ferrule.model.tensors.views import computed, joined, row_range
from ferrule.runners.parallel.shares import INPUTS, Cut


def cut_tensors(source: TensorSource, cuts: Mapping[str, Cut], rank: int) -> TensorSource:
    return replace(source, tensors={name: _cut(name, tensor, cuts, rank) for name, tensor in source.tensors.items()})


def _cut(name: str, tensor: Tensor, cuts: Mapping[str, Cut], rank: int) -> Tensor:
    module, _, kind = name.rpartition(".")
    if (cut := cuts.get(module)) is None:
        return tensor
    if cut.axis == INPUTS and kind == "bias":  # the sum over the ranks must have it once
        return computed(tensor, np.zeros_like) if rank else tensor
    if tensor.shape[cut.axis : cut.axis + 1] != (cut.whole,):
        raise StartupError(f"{tensor.name} has shape {tensor.shape}, where config.json calls for {cut.whole}.")
    if cut.axis == INPUTS:
        shape, size = (tensor.shape[0], len(cut.kept)), tensor.size // cut.whole * len(cut.kept)
        return _Columns(tensor.name, tensor.path, tensor.offset, tensor.dtype, shape, size, tensor, int(cut.kept[0]))
    runs = np.split(cut.kept, np.flatnonzero(np.diff(cut.kept) > 1) + 1)
    return joined([row_range(tensor, int(run[0]), int(run[-1]) + 1) for run in runs])


@dataclass(frozen=True, eq=False)
class _Columns(Tensor):
    stored: Tensor
    first: int

    def rows(self, start: int, stop: int) -> NDArray[np.uint8]:
        values = self.stored.rows(start, stop).reshape(stop - start, self.stored.shape[1], -1)
        return values[:, self.first : self.first + self.shape[1]].copy().reshape(stop - start, -1)
