"""A small model that guesses a larger one's tokens. It reads a text only when it is asked to guess there."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq

import numpy as np

from ferrule.core.types import Floats
from ferrule.runners.drafts import DRAFT_SEQUENCES
from ferrule.runners.protocol import Chunk, Runner


@dataclass
class _Slot:
    pages: range
    owner: object = None
    tokens: list[int] = field(default_factory=list)  # whose keys and values the pages hold
    skipped: int = 0  # after the first ones


class DraftModel:
    def __init__(self, runner: Runner, vocabulary_size: int) -> None:
        self._runner, self._vocabulary_size = runner, vocabulary_size
        self.seconds_per_guess = 0.0
        self._first = runner.context_length // 32  # of a text that is too long, it reads these tokens and the newest
        pages = min(runner.page_count, runner.windows.page_count) if runner.windows else runner.page_count
        each = -(-runner.context_length // runner.page_size)
        starts = range(0, pages - each + 1, each)[:DRAFT_SEQUENCES]
        self._slots = [_Slot(range(start, start + each)) for start in starts]  # the last used comes last

    def unread(self, owner: object, length: int) -> int:
        """About how many tokens it must read before it can guess what follows so many."""
        read = next((slot.skipped + len(slot.tokens) for slot in self._slots if slot.owner is owner), 0)
        return min(length - read, self._runner.context_length // 2)

    def logits_after(self, owner: object, tokens: list[int]) -> Floats:
        started, runner, slot = time.perf_counter(), self._runner, self._slot_of(owner)
        room = runner.context_length if slot.tokens else runner.context_length // 2
        if len(tokens) - slot.skipped > room:
            slot.skipped = len(tokens) - runner.context_length // 2
        seen = tokens[: self._first] + tokens[self._first + slot.skipped :]
        kept = min(len(seen) - 1, len(list(takewhile(bool, map(eq, seen, slot.tokens)))))
        new = [min(token, runner.vocabulary_size - 1) for token in seen[kept:]]
        slot.tokens = seen[:kept]
        (own,) = runner.logits(runner.forward([Chunk(new, kept, slot.pages, [len(seen) - 1])]), [None])
        slot.tokens = seen
        if len(new) == 1:
            seconds = time.perf_counter() - started
            usual = self.seconds_per_guess or seconds
            self.seconds_per_guess = usual + 0.2 * (min(seconds, 2 * usual) - usual)
        missing = self._vocabulary_size - len(own)  # models of one family pad their vocabularies differently
        return np.pad(own, (0, missing), constant_values=-np.inf) if missing > 0 else own[: self._vocabulary_size]

    def _slot_of(self, owner: object) -> _Slot:
        index = next((index for index, slot in enumerate(self._slots) if slot.owner is owner), 0)
        slot = self._slots.pop(index)
        self._slots.append(slot if slot.owner is owner else _Slot(slot.pages, owner))
        return self._slots[-1]
