"""Ways to wait for several things at once that leave no task behind."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Starts the items in order. The first error stops the rest."""
    upcoming = iter(items)

    async def take_turns() -> None:
        for item in upcoming:
            await work(item)

    tasks = [asyncio.create_task(take_turns()) for _ in range(at_once)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def unless(interruption: Awaitable[object], awaitable: Awaitable[T]) -> T | None:
    """None if the interruption comes first."""
    work, other = asyncio.ensure_future(awaitable), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([work, other], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else None
    finally:
        work.cancel()
        other.cancel()
