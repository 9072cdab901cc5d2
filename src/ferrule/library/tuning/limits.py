"""When a part of tuning has to end."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Limits:
    end: float  # on the monotonic clock, but for the pauses
    stop: threading.Event
    shows_progress: bool
    pauses: list[float] = field(default_factory=list)  # all of its shares have the same list

    @property
    def deadline(self) -> float:
        return self.end + sum(self.pauses)

    @property
    def seconds(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def is_over(self) -> bool:
        return self.stop.is_set() or self.seconds <= 0

    def share(self, share: float) -> Limits:
        """Of the time that is left."""
        return replace(self, end=self.end - self.seconds * (1 - share))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a download."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.pauses.append(time.monotonic() - started)


@contextmanager
def stopped_by_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the step finish and what was learnt be saved. A second acts as usual."""
    stop, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield stop
        return

    def ask_to_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, ask_to_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)
