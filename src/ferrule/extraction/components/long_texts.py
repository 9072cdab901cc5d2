"""Asks about each part of a long text."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import TypeVar

from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable
from ferrule.core.types import Json
from ferrule.extraction.components.splitting import LONGEST_PART, SHORTEST_PART, is_about_length, split
from ferrule.extraction.record import Span

R = TypeVar("R")

_PARTS_AT_ONCE = 4  # other texts are waiting too


async def read_parts(
    text: str, schema: Json, context: int, read: Callable[[str, Json], Awaitable[R]]
) -> list[tuple[Span, R]]:
    """In order. If any part fails, the text does, since a record made of the others would pass for whole."""
    places, for_parts = asyncio.Semaphore(_PARTS_AT_ONCE), deepcopy(schema)
    for _, part in subschemas(for_parts):
        part.pop("minItems", None)

    async def read_one(start: int, end: int) -> list[tuple[Span, R]]:
        try:
            return [((start, end), await _read_what_is_there(text[start:end], for_parts, read))]
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            if not is_about_length(error) or end - start <= SHORTEST_PART:
                reason = f"in characters {start} to {end} of a text read in parts: {error}"
                raise (Refusal(None, reason) if isinstance(error, Refusal) else FerruleError(reason)) from None
        # Its script takes many tokens, or the prompt leaves little room.
        smaller = split(text, (start, end), (end - start) * 2 // 3)
        return [each for span in smaller for each in await read_one(*span)]

    async def in_turn(span: Span) -> list[tuple[Span, R]]:
        async with places:
            return await read_one(*span)

    # A character for each token of context leaves most of it to the instructions and the answer.
    size = max(SHORTEST_PART, min(LONGEST_PART, context))
    tasks = [
        asyncio.create_task(in_turn(span)) for span in split(text, (0, len(text)), size) if text[slice(*span)].strip()
    ]
    try:
        return [each for found in await asyncio.gather(*tasks) for each in found]
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _read_what_is_there(text: str, schema: Json, read: Callable[[str, Json], Awaitable[R]]) -> R:
    """A quote that is required, and that nothing in this part fits, is null here. Another part may have it."""
    while True:
        try:
            return await read(text, schema)
        except Refusal as refusal:
            schema = deepcopy(schema)
            named = (part for pointer, part in subschemas(schema) if f"#{pointer} allows no " in refusal.reason)
            if (lacking := next(named, None)) is None or lacking == {"type": "null"}:
                raise
            lacking.clear()
            lacking["type"] = "null"
