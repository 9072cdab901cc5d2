"""Disk space that is set aside, since even deleting from a database first writes to its log."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_LEAST_BYTES = 1 << 20


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, _LEAST_BYTES

    def cover(self, row_bytes: int) -> None:
        """Before a row is stored. Deleting it writes its pages blank, and moves as many others into their place."""
        size, before = max(self._size, _LEAST_BYTES + 2 * row_bytes), self._held()
        try:
            self._fill(size)
        except OSError:
            with suppress(OSError):
                os.truncate(self._path, before)
            raise
        self._size = size

    @contextmanager
    def released(self) -> Iterator[None]:
        self._size = max(self._size, self._held())
        self._path.unlink(missing_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):  # nothing more is stored until it is whole again
                self._fill(self._size)

    def _held(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _fill(self, size: int) -> None:
        if (missing := size - self._held()) > 0:
            with open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                file.write(os.urandom(missing))  # zeros would take no room on a disk that compresses
