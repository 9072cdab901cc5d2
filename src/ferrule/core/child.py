"""A child process that does one call at a time. It is killed if it takes too much memory."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil

_POLL_SECONDS = 0.02


class Crashed(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Child:
    def __init__(self, module: str, most_bytes: int) -> None:
        """The module gets its link as an argument. `most_bytes` is beyond what it holds at its first answer."""
        self._most_bytes = most_bytes
        ours, theirs = socket.socketpair()
        with theirs:
            # Not multiprocessing, whose children run the user's __main__ again.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library's messages may quote what a caller sent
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
            raise Crashed(self._process.returncode) from None
        except BaseException:
            self.kill()
            raise

    def _resident_bytes(self) -> int:
        return int(psutil.Process(self._process.pid).memory_info().rss)

    def _check_memory(self) -> None:
        if self._idle_bytes and self._resident_bytes() > self._idle_bytes + self._most_bytes:
            raise MemoryError

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._link.close()
