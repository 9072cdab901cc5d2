"""The memory in which a decoder's layers keep their state: KV pages, the pages of sliding windows, and state slots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import _native
from ferrule.core import machine
from ferrule.families.protocol import LayerState, Recurrent
from ferrule.runners.cpu.kv_layout import KvLayout
from ferrule.runners.protocol import Chunk, StatePlan, StatePool, WindowPool, sliding_layers
from ferrule.runners.sizing import CacheCosts, CachePlan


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
        sliding = sliding_layers(states, context)
        self._lasting = KvLayout([None if layer in sliding else state for layer, state in enumerate(states)], dtype)
        self._sliding = KvLayout([sliding.get(layer) for layer in range(len(states))], dtype)
        self._recurrent = {layer: state for layer, state in enumerate(states) if isinstance(state, Recurrent)}
        self.costs = CacheCosts(
            page_bytes=self._lasting.page_bytes,
            window=max((kv.window for kv in sliding.values()), default=0),
            window_page_bytes=self._sliding.page_bytes if sliding else 0,
            slot_bytes=sum(map(_slot_bytes, self._recurrent.values())),
        )

    def place(self, program: _native.Program, caches: Caches) -> None:
        self._lasting.place(program, caches.pages.pages)
        self._sliding.place(program, caches.window_pages.pages, slides=True)
        offset = 0
        for layer, state in self._recurrent.items():
            program.place_state(layer, caches.slots.pages.view(np.float32), offset // 4, state)
            offset += _slot_bytes(state)


def _slot_bytes(state: Recurrent) -> int:
    return max(_native.state_bytes(state), 64)  # a convolution of one tap keeps nothing


class Caches:
    def __init__(self, costs: CacheCosts, plan: CachePlan) -> None:
        self.pages = PageMemory(plan.pages, costs.page_bytes)
        self.window_pages = PageMemory(plan.window_pages, costs.window_page_bytes)
        self.slots = PageMemory(sum(plan.slots), costs.slot_bytes)
        windows = WindowPool(self.window_pages, plan.window_pages, costs.window, plan.window_step_tokens)
        self.windows = windows if costs.window else None
        self.states = StatePool(self.slots, *plan.slots) if costs.slot_bytes else None

    def window_tables(self, chunks: Sequence[Chunk]) -> list[int]:
        """The chunks' tables of window pages, one after another."""
        pages: list[int] = []
        for chunk in chunks if self.windows else ():
            pages += chunk.window_pages or chunk.pages
        return pages

    def state_spans(self, chunks: Sequence[Chunk]) -> list[tuple[int, int, int]]:
        """For each run of rows: where it ends, the slot that it starts from or -1, and the slot that it fills."""
        spans, first_row = [], 0
        for chunk in chunks if self.states else ():
            source, stops = chunk.state or StatePlan(0 if chunk.start else None, [(chunk.start + len(chunk.tokens), 0)])
            for end, slot in stops:
                spans.append((first_row + end - chunk.start, -1 if source is None else source, slot))
                source = slot
            first_row += len(chunk.tokens)
        return spans
