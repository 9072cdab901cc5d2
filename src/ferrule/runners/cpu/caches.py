"""The memory in which a decoder's layers keep their state: KV pages, the pages of sliding windows, and state slots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import _native
from ferrule.core import machine
from ferrule.families.protocol import LayerState, PagedKv
from ferrule.runners.cpu.kv_layout import KvLayout
from ferrule.runners.sizing import CacheCosts


class PageMemory:
    """A `runners.protocol.PageStore`. A page costs nothing until it is written."""

    def __init__(self, count: int, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self.pages = machine.reserve(count * page_bytes).reshape(count, page_bytes)

    def read_page(self, page: int) -> bytes:
        return bytes(self.pages[page].data)

    def write_page(self, page: int, content: memoryview) -> None:
        self.pages[page] = np.frombuffer(content, np.uint8)


class CacheLayout:
    """The layers that slide have pages of their own, which can be freed while the others' are kept."""

    def __init__(self, states: Sequence[LayerState], dtype: str, context: int) -> None:
        windows = [state.window if isinstance(state, PagedKv) and state.window < context else 0 for state in states]
        layers = list(zip(states, windows, strict=True))
        self._lasting = KvLayout([None if window else state for state, window in layers], dtype)
        self._sliding = KvLayout([state if window else None for state, window in layers], dtype)
        self.costs = CacheCosts(
            page_bytes=self._lasting.page_bytes,
            window=max(windows),
            window_page_bytes=self._sliding.page_bytes if any(windows) else 0,
        )

    def place(self, program: _native.Program, pages: PageMemory, window_pages: PageMemory) -> None:
        self._lasting.place(program, pages.pages)
        self._sliding.place(program, window_pages.pages, slides=True)
