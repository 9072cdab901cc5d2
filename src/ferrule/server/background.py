"""A task that works beside the server's requests."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from contextvars import Context


class BackgroundWorker(ABC):
    def __init__(self) -> None:
        self.trouble: str | None = None  # why its work is held up; a full disk could not record it
        self._task: asyncio.Task[None] | None = None
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        """Starts it, if need be."""
        self._task = self._task or asyncio.create_task(self._work(), context=Context())
        self._has_news.set()

    async def stop(self) -> None:
        """What is under way is aborted, and is done after the next start."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _rest(self, seconds: float) -> None:
        """Being woken cuts it short."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), seconds)

    @abstractmethod
    async def _work(self) -> None: ...
