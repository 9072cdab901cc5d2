"""Child processes that do one call at a time, under a deadline, and are killed when nobody wants the result."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import FerruleError, Unavailable

_START_SECONDS = 120
_POLL_SECONDS = 0.05
_SPARE_SECONDS = 30  # that a second idle child is kept


class Overdue(ConstraintError):
    """Load can cause this, so it says little about the constraint."""


class _Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # Not multiprocessing, whose children run the user's __main__ again.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ferrule.constraints.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library's messages may quote the caller's schema
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._link: Connection[Any, Any] = Connection(ours.detach())
        self.idle_since = 0.0

    def ask(self, message: object, seconds: float, *stop_signs: threading.Event) -> Any:
        """Kills the child unless it answers."""
        deadline = time.monotonic() + seconds
        try:
            self._link.send(message)
            while not self._link.poll(min(seconds, _POLL_SECONDS)):
                if any(sign.is_set() for sign in stop_signs):
                    raise Unavailable("The server is shutting down.")
                if time.monotonic() > deadline:
                    raise Overdue(f"it took longer than --grammar-timeout, which is {seconds:g} s")
            return self._link.recv()
        except (EOFError, OSError):
            self.kill()
            raise Overdue("the process that worked on it crashed or ran out of memory") from None
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._link.close()


class ProcessPool:
    """`greeting` holds the arguments of each child's `Worker`."""

    def __init__(self, size: int, seconds: float, greeting: tuple[Any, ...]) -> None:
        self._seconds, self._greeting = seconds, greeting
        self._threads = ThreadPoolExecutor(size, "ferrule-constraints")
        self._idle: list[_Child] = []
        self._was_used = self._starting = False
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._reaper: threading.Timer | None = None

    def warm(self) -> None:
        if not self._was_used:
            self._was_used, self._starting = True, True
            self._threads.submit(self._start_spare)

    async def call(self, method: str, *arguments: object) -> Any:
        self._was_used, abandoned = True, threading.Event()
        try:
            return await asyncio.wrap_future(self._threads.submit(self._call, method, arguments, abandoned))
        finally:
            abandoned.set()

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown()
        self._reap(keep=0)

    def _call(self, method: str, arguments: tuple[object, ...], abandoned: threading.Event) -> Any:
        child = self._take()
        if abandoned.is_set():
            return self._give_back(child)
        result = child.ask((method, arguments, self._seconds), self._seconds, abandoned, self._closed)
        self._give_back(child)
        if isinstance(result, ConstraintError):
            raise result
        return result

    def _take(self) -> _Child:
        with self._changed:
            self._changed.wait_for(lambda: not self._starting)
            while self._idle:
                if (child := self._idle.pop()).process.poll() is None:
                    return child
                child.kill()
        return self._start()

    def _start(self) -> _Child:
        child = _Child()
        try:
            child.ask(self._greeting, _START_SECONDS, self._closed)
        except Overdue:
            raise FerruleError("The process that compiles and checks constraints did not start.") from None
        return child

    def _start_spare(self) -> None:
        try:
            self._give_back(self._start())
        finally:
            with self._changed:
                self._starting = False
                self._changed.notify_all()

    def _give_back(self, child: _Child) -> None:
        with self._changed:
            child.idle_since = time.monotonic()
            self._idle.append(child)
            self._watch_spares()

    def _watch_spares(self) -> None:
        if len(self._idle) > 1 and not self._reaper:
            self._reaper = threading.Timer(_SPARE_SECONDS, self._reap)
            self._reaper.daemon = True
            self._reaper.start()

    def _reap(self, keep: int = 1) -> None:
        with self._changed:
            self._reaper = None
            while len(self._idle) > keep and (
                not keep or time.monotonic() - self._idle[0].idle_since > _SPARE_SECONDS / 2
            ):
                self._idle.pop(0).kill()
            self._watch_spares()
