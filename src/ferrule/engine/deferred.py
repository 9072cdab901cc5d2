"""Threads for moves that are too slow for the engine's own."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_THREADS = 2
_REST_PER_SECOND, _LONGEST_REST_SECONDS = 2 * _THREADS, 0.5


class DeferredWork:
    """Callers take turns, so that one with many choices does not keep another waiting for them all."""

    def __init__(self, has_others: Callable[[object], bool]) -> None:
        self._has_others = has_others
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
        started = time.thread_time()
        work()
        if line and self._has_others(caller):
            # Unbroken work would keep the GIL from the engine's thread, at each of its many calls into native code.
            time.sleep(min(_REST_PER_SECOND * (time.thread_time() - started), _LONGEST_REST_SECONDS))
