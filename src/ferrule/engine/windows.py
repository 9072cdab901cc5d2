"""The pages of layers with a sliding window. A sequence holds only those that it can still see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrule.engine.pages import Pages, PrefixLink
from ferrule.engine.schedulable import Schedulable
from ferrule.engine.side_cache import SideCache
from ferrule.runners.protocol import Chunk, WindowPool, pages_behind

_HEAD_PAGES, _TAIL_PAGES = 64, 16


@dataclass
class _Table:
    first: int  # the place of `pages[0]` among the sequence's pages
    pages: list[int]
    cacheable: list[range]  # the places whose pages stay in the prefix cache when the window has passed

    @property
    def end(self) -> int:
        return self.first + len(self.pages)


class Windows(SideCache):
    name = "window"

    def __init__(self, pool: WindowPool, page_size: int, idle_limit: int) -> None:
        super().__init__(Pages(pool.page_count, page_size, idle_limit), pool.store)
        self._behind = pages_behind(pool.window, page_size)
        self._step_tokens = pool.step_tokens
        self._tables: dict[Schedulable, _Table] = {}

    def needed(self, prefix_pages: int) -> range:
        return range(max(0, prefix_pages - self._behind), prefix_pages)

    def fits(self, sequence: Schedulable, cached: Sequence[bytes]) -> bool:
        """Prompts that are under way have first claim on what their windows will yet grow by."""
        found = self._found(cached)
        claimed = sum(self._growth(each, table.end, len(table.pages)) for each, table in self._tables.items())
        own = self._growth(sequence, len(cached), len(found)) + self.pages.idle_among(found)
        return claimed + own <= self.pages.available

    def admit(self, sequence: Schedulable, cached: Sequence[bytes], matched: int) -> None:
        self.pages.share(found := self._found(cached))
        ends = self._partings(sequence, len(cached), matched, _HEAD_PAGES, _TAIL_PAGES)
        cacheable = [range(self.needed(each[0]).start, each[-1]) for each in ends]
        self._tables[sequence] = _Table(len(cached) - len(found), found, cacheable)
        self.reserve(sequence)

    def settle(self, sequence: Schedulable) -> None:
        table = self._tables[sequence]
        while table.first < self.needed(sequence.computed // self.pages.size).start:
            self.pages.release([table.pages.pop(0)], forget=not any(table.first in each for each in table.cacheable))
            table.first += 1

    def reserve(self, sequence: Schedulable) -> bool:
        end = self.pages.needed_for(min(len(sequence.tokens), sequence.computed + self._step_tokens))
        return self._grow(self._tables[sequence], end, spare=0)

    def most_rows(self, sequence: Schedulable) -> int:
        return self._step_tokens

    def publish(self, sequence: Schedulable, index: int, digest: bytes) -> None:
        table = self._tables[sequence]
        if index >= table.first:  # a long run of guesses can carry the window past a page before it is named
            self.pages.publish(table.pages[index - table.first], PrefixLink(digest, None, ()))

    def stretch(self, sequence: Schedulable, before: int, own: int) -> bool:
        end = self.pages.needed_for(len(sequence.tokens) + before + own)
        return self._grow(self._tables[sequence], end, spare=len(self._tables))

    def place(self, sequence: Schedulable, chunk: Chunk) -> Chunk:
        table = self._tables[sequence]
        unread = [0] * len(chunk.pages)
        return replace(chunk, window_pages=(unread[: table.first] + table.pages + unread)[: len(unread)])

    def release(self, sequence: Schedulable) -> None:
        self.pages.release(self._tables.pop(sequence).pages)

    def audit(self) -> None:
        self.pages.audit([*self.holds.held(), *(table.pages for table in self._tables.values())])

    def _growth(self, sequence: Schedulable, end: int, held: int) -> int:
        most = self._behind + self.pages.needed_for(self._step_tokens) + 1
        return max(0, min(self.pages.needed_for(len(sequence.tokens)) - end, most - held))

    def _grow(self, table: _Table, end: int, spare: int) -> bool:
        missing = end - table.end
        if missing > 0 and missing + spare > self.pages.available:
            return False
        table.pages += [self.pages.take() for _ in range(missing)]
        return True
