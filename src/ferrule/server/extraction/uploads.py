"""Reads the documents that callers send."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal
from ferrule.readers.documents.content import Content, DocumentFile
from ferrule.readers.documents.pool import DocumentReaders
from ferrule.server.extraction.body import LONGEST_TEXT

_AT_ONCE, _AT_ONCE_FOR_A_KEY = 4, 2
_SECONDS, _IDLE_SECONDS = 120, 30


class Uploads:
    """An API key gets only some of the readers, so that its documents keep no other key waiting."""

    def __init__(self, shown_pages: int) -> None:
        self._readers = DocumentReaders(
            _AT_ONCE, _AT_ONCE, most_characters=LONGEST_TEXT, most_seconds=_SECONDS, shown_pages=shown_pages
        )
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()
        self._rest: asyncio.TimerHandle | None = None

    async def read_all(self, files: Sequence[tuple[str, bytes]], owner: str) -> list[Content | Refusal]:
        async def read(file: tuple[str, bytes]) -> Content | Refusal:
            try:
                async with self._turn(owner):
                    return await self._readers.read(DocumentFile(*file))
            except Refusal as why:
                return why

        return await map_in_order(files, read, _AT_ONCE_FOR_A_KEY)

    async def pictures(self, file: DocumentFile, pages: Collection[int], owner: str) -> dict[int, bytes]:
        """Those pages as JPEG."""
        async with self._turn(owner):
            found = await asyncio.to_thread(lambda: next(self._readers.pictures({file: pages})))
        if isinstance(found, Refusal):
            raise found
        return found

    @asynccontextmanager
    async def _turn(self, owner: str) -> AsyncIterator[None]:
        try:
            async with self._turns.setdefault(owner, asyncio.Semaphore(_AT_ONCE_FOR_A_KEY)):
                yield
        finally:  # a child that has recognised a page holds hundreds of megabytes
            if self._rest:
                self._rest.cancel()
            self._rest = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._readers.end_idle_children)
