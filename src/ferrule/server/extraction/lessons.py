"""What was learnt from recent requests' examples, so that the next request with the same ones starts at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ferrule.extraction.pipeline import Fitted

_MOST_BYTES, _LEAST_BYTES = 256 << 20, 4 << 20  # of all, and what each counts as at the least


@dataclass(frozen=True)
class Lesson:
    fitted: Fitted
    warnings: Sequence[str] = ()


class Lessons:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self._kept = LRUCache[bytes, tuple[Lesson, int]](_MOST_BYTES, lambda entry: entry[1])
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: bytes, size: int, learn: Callable[[], Awaitable[Lesson]]) -> Lesson:
        """Of requests that come together, the first learns. If it is aborted, the next one does."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            if kept := self._kept.get(key):
                return kept[0]
            lesson = await learn()
            size += sum(each.vectors.nbytes + each.weights.nbytes for each in lesson.fitted.trained)
            with suppress(ValueError):  # too large to keep
                self._kept[key] = lesson, max(size, _LEAST_BYTES)
            return lesson
