"""The slots in which recurrent layers keep their state, and the snapshots from which a prompt is taken up.

A state cannot be rewound. So a step leaves one at every position where its sequence may stand afterwards: after its
known tokens, and after each guess. The next step keeps the one that came true.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ferrule.engine.pages import Pages, PrefixLink
from ferrule.engine.schedulable import Schedulable
from ferrule.engine.side_cache import SideCache
from ferrule.runners.protocol import Chunk, StatePlan, StatePool

_MOST_PROVEN = 64


class Snapshots(Pages):
    """Most snapshots are left on a guess and never read. Those where prompts did part are evicted last."""

    def __init__(self, count: int, page_size: int) -> None:
        super().__init__(count, page_size, idle_limit=count)
        self.most_proven = min(count // 4, _MOST_PROVEN)
        self._proven: dict[bytes, None] = {}  # oldest first

    def prove(self, digest: bytes) -> None:
        self._proven.pop(digest, None)
        self._proven[digest] = None
        if len(self._proven) > self.most_proven:
            del self._proven[next(iter(self._proven))]

    def _next_to_evict(self) -> int:
        unproven = (slot for slot in self._idle if self._hash_of[slot] not in self._proven)
        return next(unproven, super()._next_to_evict())


@dataclass
class _Table:
    slots: dict[int, int]  # by the number of tokens that their state has read
    partings: list[range]
    own: int  # its slot to work in
    guesses: dict[int, tuple[int, int]] = field(default_factory=dict)  # by where each begins: its end, and its slot


class States(SideCache):
    """The first slots hold snapshots. Each of the others belongs to one sequence, or to one guess."""

    name = "state"

    def __init__(self, pool: StatePool, page_size: int) -> None:
        self._snapshots = Snapshots(pool.snapshots, page_size)
        super().__init__(self._snapshots, pool.store)
        self._free = list(reversed(range(pool.snapshots, pool.slot_count)))
        self._working_slots = len(self._free)
        self._spare_guesses = pool.guesses
        # One prompt's snapshots must not evict each other.
        self._tail = pool.snapshots // 8
        self._head = max(0, pool.snapshots - self._snapshots.most_proven - self._tail - 1)
        self._tables: dict[Schedulable, _Table] = {}

    def needed(self, prefix_pages: int) -> range:
        return range(max(0, prefix_pages - 1), prefix_pages)

    def fits(self, sequence: Schedulable, cached: Sequence[bytes]) -> bool:
        return True  # there is a slot for each sequence that may run

    def admit(self, sequence: Schedulable, cached: Sequence[bytes], matched: int) -> None:
        self.pages.share(found := self._found(cached))
        for pages in {len(cached), matched} - {0}:
            self._snapshots.prove(sequence.hashes[pages])
        ends = self._partings(sequence, len(cached), matched, self._head, self._tail)
        self._tables[sequence] = _Table({sequence.computed: found[0]} if found else {}, ends, self._free.pop())

    def settle(self, sequence: Schedulable) -> None:
        table = self._tables[sequence]
        for end, slot in table.guesses.values():
            if end == sequence.computed:
                table.own, slot = slot, table.own
                table.slots[end] = table.own
            self._free.append(slot)
        self._spare_guesses += len(table.guesses)
        table.guesses.clear()
        # In order, so that a prompt's last snapshots are evicted before its first.
        self._let_go([table.slots.pop(end) for end in sorted(table.slots) if end != sequence.computed])

    def reserve(self, sequence: Schedulable) -> bool:
        return True

    def most_rows(self, sequence: Schedulable) -> int:
        return sys.maxsize

    def publish(self, sequence: Schedulable, index: int, digest: bytes) -> None:
        table, end = self._tables[sequence], (index + 1) * self.pages.size
        is_wanted = any(index + 1 in each for each in table.partings)
        is_ahead = end > sequence.computed  # a guess may have carried the state past it
        if is_wanted and is_ahead and digest not in self.pages and self.pages.available:
            table.slots[end] = self.pages.take()
            self.pages.publish(table.slots[end], PrefixLink(digest, None, ()))

    def stretch(self, sequence: Schedulable, before: int, own: int) -> bool:
        guesses = self._tables[sequence].guesses
        if before in guesses:
            slot = guesses[before][1]
        elif self._spare_guesses:
            self._spare_guesses -= 1
            slot = self._free.pop()
        else:
            return False
        guesses[before] = len(sequence.tokens) + before + own, slot
        return True

    def place(self, sequence: Schedulable, chunk: Chunk) -> Chunk:
        table, last = self._tables[sequence], chunk.start + len(chunk.tokens)
        table.slots.setdefault(sequence.computed, table.own)
        stops = sorted([*table.slots.items(), *table.guesses.values()])
        plan = StatePlan(table.slots.get(chunk.start), [stop for stop in stops if chunk.start < stop[0] <= last])
        return replace(chunk, state=plan)

    def release(self, sequence: Schedulable) -> None:
        self.settle(sequence)
        table = self._tables.pop(sequence)
        self._let_go(list(table.slots.values()))
        self._free.append(table.own)

    def audit(self) -> None:
        tables = self._tables.values()
        self.pages.audit([*self.holds.held(), *(self._snapshots_among(list(each.slots.values())) for each in tables)])
        taken = [each.own for each in tables] + [slot for each in tables for _, slot in each.guesses.values()]
        working = range(self.pages.count, self.pages.count + self._working_slots)
        assert sorted(self._free + taken) == list(working), "a slot is lost, or has two owners"

    def _let_go(self, slots: list[int]) -> None:
        self.pages.release(self._snapshots_among(slots))

    def _snapshots_among(self, slots: list[int]) -> list[int]:
        return [slot for slot in slots if slot < self.pages.count]
