"""A child process that does one call at a time. It can be interrupted, or else killed."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil

from ferrule.constraints.spec import ConstraintError

INTERRUPT = signal.SIGUSR1
_POLL_SECONDS = 0.02
MEMORY_LIMIT = 1 << 30  # beyond what the libraries themselves take
TOO_MUCH_MEMORY = "it needs more memory than the limit of 1 GiB"


class Overdue(ConstraintError):
    """Load can cause this, so it says little about the constraint."""


class Interrupted(BaseException):
    """The call gave way to another. No `except Exception` within it can swallow this."""


class Child:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # Not multiprocessing, whose children run the user's __main__ again.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ferrule.constraints.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library's messages may quote the caller's schema
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )
        self._link: Connection[Any, Any] = Connection(ours.detach())
        self._idle_bytes: int | None = None  # once it has started

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def cpu_seconds(self) -> float:
        times = psutil.Process(self._process.pid).cpu_times()
        return float(times.user + times.system)

    def ask(self, message: object, meanwhile: Callable[[], None]) -> Any:
        """Calls `meanwhile` often while it waits. If that raises, the child is killed."""
        try:
            self._link.send(message)
            while not self._link.poll(_POLL_SECONDS):
                meanwhile()
                self._check_memory()
            answer = self._link.recv()
            self._idle_bytes = self._idle_bytes or self._resident_bytes()
            return answer
        except (EOFError, OSError, psutil.Error):
            self.kill()
            raise Overdue("the process that worked on it crashed or ran out of memory") from None
        except BaseException:
            self.kill()
            raise

    def _resident_bytes(self) -> int:
        return int(psutil.Process(self._process.pid).memory_info().rss)

    def _check_memory(self) -> None:
        """On Linux the child limits itself. macOS ignores such a limit, so it is watched from here."""
        if self._idle_bytes and self._resident_bytes() > self._idle_bytes + MEMORY_LIMIT:
            raise ConstraintError(TOO_MUCH_MEMORY)

    def interrupt(self) -> None:
        """It answers with `Interrupted`, once it is out of native code."""
        self._process.send_signal(INTERRUPT)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._link.close()
