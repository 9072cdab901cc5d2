"""Ways to wait for several things at once that leave no task behind."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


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


async def map_in_order(items: Sequence[T], work: Callable[[T], Awaitable[R]], at_once: int) -> list[R]:
    if len(items) == 1:
        return [await work(items[0])]
    results: dict[int, R] = {}

    async def work_on(index: int) -> None:
        results[index] = await work(items[index])

    await for_each(range(len(items)), work_on, min(len(items), at_once))
    return [results[index] for index in range(len(items))]


async def unless(interruption: Awaitable[object], awaitable: Awaitable[T]) -> T | None:
    """None if the interruption comes first."""
    work, other = asyncio.ensure_future(awaitable), asyncio.ensure_future(interruption)
    try:
        await asyncio.wait([work, other], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else None
    finally:
        work.cancel()
        other.cancel()
