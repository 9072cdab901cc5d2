"""What was learnt from recent requests' examples, so that the next request with the same ones starts at once."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ferrule.tasks.method import Method

_MOST_KEPT = 16
_MOST_BYTES = 4 << 20  # of what they were learnt from, which their own size follows


@dataclass(frozen=True)
class Lesson:
    method: Method | None  # None asks the model plainly
    warnings: Sequence[str] = ()


class Lessons:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, tuple[Lesson, int]] = OrderedDict()
        self._locks: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: bytes, size: int, learn: Callable[[], Awaitable[Lesson]]) -> Lesson:
        """Of requests that come together, the first learns. If it is aborted, the next one does."""
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._kept:
                self._kept[key] = await learn(), size
            self._kept.move_to_end(key)
            while len(self._kept) > 1 and self._is_overfull():
                self._kept.popitem(last=False)
            return self._kept[key][0]

    def _is_overfull(self) -> bool:
        return len(self._kept) > _MOST_KEPT or sum(size for _, size in self._kept.values()) > _MOST_BYTES
