"""Where each layer's keys and values lie in a page."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ferrule import _native
from ferrule.families.protocol import LayerState, PagedKv

_CACHE_LINE = 64


class KvLayout:
    """A page holds 16 tokens of some layers, one after another. It is contiguous, so an unused one costs no memory."""

    def __init__(self, states: Sequence[LayerState], dtype: str) -> None:
        self._dtype = _native.KvDtype[dtype]
        self._layers = {layer: state for layer, state in enumerate(states) if isinstance(state, PagedKv)}
        self._offsets: dict[int, int] = {}
        self.page_bytes = 0
        for layer, kv in self._layers.items():
            self._offsets[layer] = self.page_bytes
            self.page_bytes += kv.heads * _native.kv_head_bytes(kv.head_dim, self._dtype)
        # An odd number of heads' room, or the same head of every page would fall into the same cache sets.
        head = min(
            (_native.kv_head_bytes(kv.head_dim, self._dtype) for kv in self._layers.values()), default=_CACHE_LINE
        )
        self.page_bytes += 0 if self.page_bytes // head % 2 else head

    def place(self, program: _native.Program, pages: NDArray[np.uint8], slides: bool = False) -> None:
        """`pages` has a row for each page. If the layers slide, a step names their pages in a table of their own."""
        for layer, kv in self._layers.items():
            program.place_kv(layer, pages, self._offsets[layer], kv.heads, kv.head_dim, self._dtype, slides)
