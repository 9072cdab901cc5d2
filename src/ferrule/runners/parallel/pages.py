"""Pages whose heads lie on several ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ferrule.families.protocol import PagedKv
from ferrule.runners.parallel.leader import Leader
from ferrule.runners.parallel.shares import Share
from ferrule.runners.protocol import PAGE_SIZE


class SplitPages:
    """A `runners.protocol.PageStore`, laid out as by one rank alone, so pages can move between workers of any size."""

    def __init__(self, leader: Leader, shares: Sequence[Share], layers: Sequence[PagedKv], slides: bool) -> None:
        self._leader, self._shares, self._layers, self._slides = leader, shares, layers, slides
        self._value_bytes = 4 if leader.own.runner.kv_cache_dtype == "float32" else 2
        self.page_bytes = sum(map(self._layer_bytes, layers)) or 1

    def read_page(self, page: int) -> bytes:
        whole = np.zeros(self.page_bytes, np.uint8)
        for share, content in zip(self._shares, self._leader.run("read_page", page, self._slides), strict=True):
            rest = np.frombuffer(content, np.uint8)
            for heads in self._heads_of(share, whole):
                heads[:], rest = rest[: heads.size].reshape(heads.shape), rest[heads.size :]
        return whole.tobytes()

    def write_page(self, page: int, content: memoryview) -> None:
        whole = np.frombuffer(content, np.uint8)
        parts = (b"".join(heads.tobytes() for heads in self._heads_of(share, whole)) for share in self._shares)
        self._leader.run_each("write_page", [(page, part, self._slides) for part in parts])

    def _heads_of(self, share: Share, page: NDArray[np.uint8]) -> Iterator[NDArray[np.uint8]]:
        """A view for each layer. A page holds each layer's keys and then its values, as [slot, head, dim]."""
        for layer in self._layers:
            own, size = share.part(layer.heads), self._layer_bytes(layer)
            yield page[:size].reshape(2 * PAGE_SIZE, layer.heads, -1)[:, own.start : own.stop]
            page = page[size:]

    def _layer_bytes(self, layer: PagedKv) -> int:
        return 2 * PAGE_SIZE * layer.heads * layer.head_dim * self._value_bytes
