"""Keeps one request's own computing off the server's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from typing import Self, TypeVar, cast

from ferrule.core.concurrency import unless
from ferrule.core.errors import Unavailable

T = TypeVar("T")


class SideLoop:
    """Enter it on the server's loop. Leaving it cancels the work, and whatever that work has asked of the server."""

    def __init__(self) -> None:
        self._server_loop, self._ended = asyncio.get_running_loop(), asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    async def run(self, threads: Executor, work: Callable[[], Awaitable[T]]) -> T:
        """On a new event loop. It keeps its thread until it has stopped, so aborts cannot pile up work."""

        async def work_unless_ended() -> T | None:
            return await unless(asyncio.wrap_future(self.on_server(self._ended.wait)), work())

        def run_to_end() -> T | None:
            return asyncio.run(work_unless_ended())

        return cast(T, await self._server_loop.run_in_executor(threads, run_to_end))

    def on_server(self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        """From any other thread."""

        async def call_unless_ended() -> T:
            self._require_live()
            result = await unless(self._ended.wait(), call())
            self._require_live()
            return cast(T, result)

        self._require_live()
        return asyncio.run_coroutine_threadsafe(call_unless_ended(), self._server_loop)

    def _require_live(self) -> None:
        if self._ended.is_set():
            raise Unavailable("The request has ended.")
