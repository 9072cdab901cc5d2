"""Shares a few child processes among calls, each under a deadline.

Calls start in order of arrival. So that slow ones cannot hold every child, the call that began last gives way once it
has run twice as long as a waiting one is expected to, and later starts again. The others are left to finish.
"""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ferrule.constraints.child import Child, Interrupted, Overdue
from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import FerruleError, Unavailable

_START_SECONDS = 120
_SPARE_SECONDS = 30  # that a second idle child is kept
_LEAST_TURN_SECONDS = 0.1
_SECONDS_TO_GIVE_WAY = 0.3  # after which an interrupted child is killed
_SECONDS_PER_CHARACTER, _LONGEST_GUESS = 2e-5, 1.0


@dataclass(eq=False)
class _Call:
    message: tuple[object, ...]
    guessed_seconds: float
    longest_run: float = 0  # in seconds of the child's own time, which load does not stretch
    result: Future[Any] = field(default_factory=Future)  # cancelled when nobody wants it

    @property
    def expected_seconds(self) -> float:
        return max(self.guessed_seconds, self.longest_run)


class ProcessPool:
    """Each child has a thread here. `greeting` holds the arguments of its `Worker`."""

    def __init__(self, size: int, seconds: float, greeting: tuple[Any, ...]) -> None:
        self._size, self._seconds, self._greeting = size, seconds, greeting
        self._threads: set[threading.Thread] = set()
        self._waiting: list[_Call] = []
        self._running: list[_Call] = []  # in the order that they began
        self._changed = threading.Condition()
        self._closed = False

    def warm(self) -> None:
        with self._changed:
            self._add_threads(at_least=1)

    async def call(self, method: str, *arguments: object, characters: int) -> Any:
        """`characters` is the size of the input, which hints at its cost."""
        call = _Call((method, arguments, self._seconds), min(characters * _SECONDS_PER_CHARACTER, _LONGEST_GUESS))
        with self._changed:
            self._require_open()
            self._waiting.append(call)
            self._add_threads()
            self._changed.notify()
        try:
            return await asyncio.wrap_future(call.result)
        finally:
            call.result.cancel()
            with self._changed, suppress(ValueError):
                self._waiting.remove(call)

    def close(self) -> None:
        with self._changed:
            self._closed, threads = True, list(self._threads)
            self._changed.notify_all()
        for thread in threads:
            thread.join()
        with self._changed:
            while self._waiting:
                _settle(self._waiting.pop(), Unavailable("The server is shutting down."))

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable("The server is shutting down.")

    def _add_threads(self, at_least: int = 0) -> None:
        """A child is slow to start, so each one after the first needs a turn's worth of work."""
        if len(self._threads) >= max(at_least, self._size):
            return
        calls = [*self._waiting, *self._running]
        turns = int(sum(call.expected_seconds for call in calls) / _LEAST_TURN_SECONDS)
        wanted = max(at_least, min(self._size, len(calls), 1 + turns))
        while len(self._threads) < wanted and not self._closed:
            self._threads.add(thread := threading.Thread(target=self._serve, name="ferrule-constraints", daemon=True))
            thread.start()

    def _serve(self) -> None:
        child, gave_way = self._start_child(), False
        try:
            while child and child.is_alive and (call := self._next_call(child, gave_way)):
                gave_way = self._run(call, child)
        finally:
            if child:
                child.kill()
            with self._changed:
                self._threads.discard(threading.current_thread())
                self._add_threads()

    def _start_child(self) -> Child | None:
        deadline = time.monotonic() + _START_SECONDS

        def watch() -> None:
            self._require_open()
            if time.monotonic() > deadline:
                raise Overdue

        try:
            (child := Child()).ask(self._greeting, watch)
        except (Overdue, Unavailable, OSError):
            with self._changed:
                if self._waiting and not self._closed:
                    failure = FerruleError("The process that compiles and checks constraints did not start.")
                    _settle(self._waiting.pop(0), failure)
            return None
        return child

    def _next_call(self, child: Child, gave_way: bool) -> _Call | None:
        """None once the child is dead or is no longer needed."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._waiting or self._closed, _SPARE_SECONDS):
                if len(self._threads) - len(self._running) > 1:
                    self._threads.remove(threading.current_thread())  # now, so that the other one stays
                    return None
            if self._closed or not child.is_alive:
                return None
            call = self._quickest_waiting() if gave_way else self._waiting[0]
            self._waiting.remove(call)
            self._running.append(call)
            return call

    def _quickest_waiting(self) -> _Call:
        return min(self._waiting, key=lambda call: call.expected_seconds)

    def _must_give_way(self, call: _Call) -> bool:
        with self._changed:
            if not self._waiting or call is not self._running[-1]:
                return False
            return call.longest_run > max(_LEAST_TURN_SECONDS, 2 * self._quickest_waiting().expected_seconds)

    def _run(self, call: _Call, child: Child) -> bool:
        """Returns whether the call gave way."""
        deadline = time.monotonic() + self._seconds
        cpu_before: float | None = None  # read at the first look, which most calls never get
        interrupted_at: float | None = None

        def watch() -> None:
            nonlocal cpu_before, interrupted_at
            self._require_open()
            now, cpu_seconds = time.monotonic(), child.cpu_seconds
            cpu_before = cpu_before or cpu_seconds
            call.longest_run = max(call.longest_run, cpu_seconds - cpu_before)
            with self._changed:
                self._add_threads()
            if call.result.cancelled():
                raise Interrupted
            if now > deadline:
                raise Overdue(f"it took longer than --grammar-timeout, which is {self._seconds:g} s")
            if interrupted_at or self._must_give_way(call):
                interrupted_at = interrupted_at or cpu_seconds
                if cpu_seconds - interrupted_at > _SECONDS_TO_GIVE_WAY:
                    raise Interrupted
                child.interrupt()

        try:
            outcome = child.ask(call.message, watch)
        except RecursionError:
            outcome = ConstraintError("it is nested too deeply")
        except (Exception, Interrupted) as error:
            outcome = error
        with self._changed:
            self._running.remove(call)
            if not isinstance(outcome, Interrupted):
                _settle(call, outcome)
            elif not call.result.cancelled():
                self._waiting.append(call)
                self._changed.notify()
        return isinstance(outcome, Interrupted)


def _settle(call: _Call, outcome: object) -> None:
    with suppress(InvalidStateError):
        if isinstance(outcome, Exception):
            call.result.set_exception(outcome)
        else:
            call.result.set_result(outcome)
