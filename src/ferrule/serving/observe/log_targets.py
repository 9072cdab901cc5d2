"""Places that log lines go to. Each has a thread and a bounded queue, so a slow one stalls nothing else."""

from __future__ import annotations

import logging
import os
import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import TimedRotatingFileHandler
from pathlib import Path

from ferrule.core.errors import StartupError

_QUEUED_BYTES = 64 << 20
_LEAST_RECORD_BYTES = 4096
_FLUSH_SECONDS = 2


class Target:
    def __init__(self, write: Callable[[str], None]) -> None:
        self.dropped = 0
        self._write = write
        self._queue: queue.SimpleQueue[tuple[Callable[[], str], int] | None] = queue.SimpleQueue()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="ferrule-log", daemon=True)
        self._thread.start()

    def put(self, line: Callable[[], str], size: int = 0) -> None:
        """`line` is called on the target's thread. `size` estimates the memory that it holds until then."""
        size += _LEAST_RECORD_BYTES
        with self._lock:
            if self._queued_bytes and self._queued_bytes + size > _QUEUED_BYTES:
                self.dropped += 1
                return
            self._queued_bytes += size
        self._queue.put((line, size))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(_FLUSH_SECONDS)

    def _run(self) -> None:
        while entry := self._queue.get():
            failed = False
            try:
                self._write(entry[0]())
            except Exception:  # a full disk or a closed pipe may recover
                failed = True
            with self._lock:
                self._queued_bytes -= entry[1]
                self.dropped += failed
            del entry


class _HourlyFile(TimedRotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        """Only the server's user may read the prompts, also in a file that was there before."""
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with suppress(PermissionError):  # another user owns it, and has chosen who reads it
            os.fchmod(descriptor, 0o600)
        return open(descriptor, "a", encoding=self.encoding, errors=self.errors)

    def handleError(self, record: logging.LogRecord) -> None:
        raise OSError("the record was not written")


def open_target(name: str, rank: int) -> Target:
    if name == "stdout":
        return Target(lambda line: write_line(1, line))
    try:
        Path(name).mkdir(0o700, parents=True, exist_ok=True)
        file = _HourlyFile(
            Path(name) / f"{socket.gethostname()}_{rank}.log", "H", encoding="utf-8", errors="backslashreplace"
        )
    except OSError as error:
        raise StartupError(
            f"--log-requests-target {name} cannot be written ({error.strerror}); choose another."
        ) from None
    return Target(lambda line: file.emit(logging.makeLogRecord({"msg": line})))


def write_line(descriptor: int, line: str) -> None:
    """Past Python's buffer, whose lock would hold up the exit if the pipe were full."""
    data = memoryview((line + "\n").encode(errors="backslashreplace"))
    while data:
        data = data[os.write(descriptor, data) :]
