"""Threads for moves that are too slow for the engine's own."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_THREADS = 2


class DeferredWork:
    """Callers take turns, so that one with many choices does not keep another waiting for them all."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "ferrule-slow-grammar")
        self._lines: dict[object, deque[Callable[[], None]]] = {}  # the first is next
        self._lock = threading.Lock()

    def submit(self, caller: object, work: Callable[[], None]) -> None:
        with self._lock:
            self._lines.setdefault(caller, deque()).append(work)
        self._threads.submit(self._run_next)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _run_next(self) -> None:
        with self._lock:
            caller = next(iter(self._lines))
            line = self._lines.pop(caller)
            work = line.popleft()
            if line:
                self._lines[caller] = line
        work()
