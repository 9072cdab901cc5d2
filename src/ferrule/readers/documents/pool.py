"""Reads documents side by side, each in a child process. A child that fails costs only its document."""

from __future__ import annotations

import asyncio
import signal
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, cast

from ferrule.core import machine
from ferrule.core.child import Child, Crashed
from ferrule.core.errors import Refusal
from ferrule.readers.documents import limits
from ferrule.readers.documents.content import Content, DocumentFile, Unreadable

_MOST_WORKERS = 8


class DocumentReaders:
    """Starts a child only when one is needed. A `Refusal` names the file and the cause."""

    def __init__(
        self,
        documents: int,
        cores: int | None = None,
        cache: Path | None = None,
        most_characters: int = limits.MOST_CHARACTERS,
        most_seconds: float = float("inf"),
        shown_pages: int = 0,
    ) -> None:
        """`documents` is how many may come at once. `cache` is a folder for the pages that were recognised."""
        cores = cores or machine.usable_cores()
        workers = max(1, min(documents, cores, _MOST_WORKERS))
        threads = min(cores // workers, _MOST_WORKERS)
        self._greeting = (threads, limits.SECONDS_FOR_A_PAGE, cache, most_characters, shown_pages)
        self._most_seconds, self._is_closed = most_seconds, False
        self._threads, self._idle = ThreadPoolExecutor(workers, "ferrule-read"), list[Child]()

    async def read(self, file: DocumentFile) -> Content:
        abandoned = threading.Event()
        try:
            answer = await asyncio.wrap_future(self._threads.submit(self._answer, file, (), abandoned))
        finally:
            abandoned.set()
        if isinstance(answer, Refusal):
            raise answer
        return cast(Content, answer)

    def read_all(self, files: Iterable[DocumentFile]) -> Iterator[Content | Refusal]:
        return self._threads.map(self._answer, files)

    def pictures(self, pages: Mapping[DocumentFile, Collection[int]]) -> Iterator[dict[int, bytes] | Refusal]:
        """For each file, those pages as JPEG."""
        return self._threads.map(self._answer, pages, pages.values())

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(cancel_futures=True)
        self.end_idle_children()

    def end_idle_children(self) -> None:
        while child := self._idle_child():
            child.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _idle_child(self) -> Child | None:
        try:
            return self._idle.pop()
        except IndexError:  # another thread may take the last at any time
            return None

    def _answer(self, file: DocumentFile, pages: Collection[int] = (), abandoned: threading.Event | None = None) -> Any:
        try:
            return self._in_child(file, pages, abandoned or threading.Event())
        except Unreadable as why:
            return Refusal(None, f"{file.name} {why}")

    def _in_child(self, file: DocumentFile, pages: Collection[int], abandoned: threading.Event) -> object:
        deadline = time.monotonic() + self._most_seconds

        def watch() -> None:
            if abandoned.is_set() or self._is_closed:
                raise CancelledError
            if time.monotonic() > deadline:
                raise Unreadable(f"takes more than {self._most_seconds:g} s to read; give it to `ferrule extract`")

        child = self._idle_child()
        try:
            if not (child and child.is_alive):
                (child := Child("ferrule.readers.documents.worker", limits.MOST_MEMORY)).ask(self._greeting, watch)
            answer = child.ask((file, pages), watch)
        except MemoryError:
            raise Unreadable(f"needs more than {limits.MOST_MEMORY >> 20} MB of memory to read") from None
        except Crashed as crash:
            slow = f"has a page that takes more than {limits.SECONDS_FOR_A_PAGE} s to read"
            raise Unreadable(
                slow if crash.status == -signal.SIGALRM else "crashed its reader, and may be damaged"
            ) from None
        self._idle.append(child)
        if isinstance(answer, Unreadable):
            raise answer
        return answer
