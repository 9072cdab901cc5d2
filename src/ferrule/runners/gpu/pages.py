"""The KV pages of some layers, on the device."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ferrule.families.protocol import PagedKv
from ferrule.runners.gpu.device import Device
from ferrule.runners.protocol import PAGE_SIZE


class PagePool:
    """A `runners.protocol.PageStore`. Without layers, a page is one byte that only carries the prefix cache's hash."""

    def __init__(self, layers: Mapping[int, PagedKv], device: Device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._shapes = {layer: torch.Size((2, PAGE_SIZE, kv.heads, kv.head_dim)) for layer, kv in layers.items()}
        self.page_bytes = sum(shape.numel() for shape in self._shapes.values()) * dtype.itemsize or 1
        self.tensors: dict[int, Tensor] = {}  # by layer

    def reserve(self, count: int) -> None:
        """In place of those it had. Only rows of padding read a slot before it is written."""
        self.tensors.clear()
        for layer, shape in self._shapes.items():
            self.tensors[layer] = torch.empty((count, *shape), dtype=self._dtype, device=self._device.place)

    def read_page(self, page: int) -> bytes:
        with self._device.in_use():
            parts = [each[page].flatten() for each in self.tensors.values()]
            return torch.cat(parts).view(torch.uint8).cpu().numpy().tobytes() if parts else bytes(1)

    def write_page(self, page: int, content: memoryview) -> None:
        if not self.tensors:
            return
        with self._device.in_use():
            values = torch.frombuffer(bytearray(content), dtype=self._dtype).to(self._device.place)
            parts = values.split_with_sizes([shape.numel() for shape in self._shapes.values()])
            for each, part in zip(self.tensors.values(), parts, strict=True):
                each[page].view(-1).copy_(part)
