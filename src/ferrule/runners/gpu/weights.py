"""Reads a checkpoint's tensors onto the device, a slab at a time."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ferrule.model.checkpoint import damaged
from ferrule.model.tensors.inventory import Inventory
from ferrule.model.tensors.source import FLOAT_DTYPES, TensorSource

_SLAB_BYTES = 64 << 20


class Weights:
    def __init__(self, source: TensorSource, place: torch.device, dtype: torch.dtype) -> None:
        self.inventory = Inventory(source.tensors, FLOAT_DTYPES)
        self.place, self.dtype = place, dtype
        self.used_bytes = 0

    def floats(self, name: str, *shape: int) -> Tensor:
        """A small tensor, in float32."""
        out = self.reserve(*shape, dtype=torch.float32)
        self.read(name, out)
        return out

    def stacked(self, heights: Mapping[str, int], *rest: int) -> Tensor:
        """The named tensors, one below another."""
        out = self.reserve(sum(heights.values()), *rest)
        for name, part in zip(heights, out.split(list(heights.values())), strict=True):
            self.read(name, part)
        return out

    def reserve(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        out = torch.empty(shape, dtype=dtype or self.dtype, device=self.place)
        self.used_bytes += out.nbytes
        return out

    def read(self, name: str, out: Tensor) -> None:
        """Every weight comes through here."""
        tensor = self.inventory.take(name, tuple(out.shape))
        step = max(1, _SLAB_BYTES * len(out) // tensor.size)
        for start in range(0, len(out), step):
            part = out[start : start + step]
            slab = torch.from_numpy(tensor.rows(start, start + len(part))).view(getattr(torch, tensor.dtype))
            part.copy_(slab.view(part.shape).to(self.place))
            if not part.isfinite().all():
                raise damaged(tensor.path, f"{name} holds values that are not finite in {out.dtype}")
