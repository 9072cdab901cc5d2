"""Reads a text that the model cannot take whole."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from copy import deepcopy

from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import FerruleError, Refusal, StartupError, TooLong, Unavailable
from ferrule.core.types import Json
from ferrule.extraction.components.merging import located, merged
from ferrule.extraction.document import LONG, Document
from ferrule.extraction.record import Record

PARTS_AT_ONCE = 4  # other texts are waiting too
_SHORTEST_PART = 200

Read = Callable[[Document, Json], Awaitable[Record]]


async def read_in_parts(document: Document, schema: Json, context: int, read: Read) -> Record:
    """If any part fails, the text does, since a record made of the others would pass for whole."""
    for_parts = deepcopy(schema)
    for _, each in subschemas(for_parts):
        each.pop("minItems", None)

    async def read_one(part: Document) -> list[Record]:
        try:
            return [located(await _read_what_is_there(part, for_parts, read), part)]
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            if not isinstance(error, TooLong) or len(part.text) <= _SHORTEST_PART:
                reason = f"in characters {part.start} to {part.end} of a text read in parts: {error}"
                raise (Refusal(None, reason) if isinstance(error, Refusal) else FerruleError(reason)) from None
        # Its script takes many tokens, or the prompt leaves little room.
        return [record for smaller in part.parts(len(part.text) * 2 // 3) for record in await read_one(smaller)]

    # A character for each token of context leaves most of it to the instructions and the answer.
    found = await map_in_order(document.parts(max(_SHORTEST_PART, min(LONG, context))), read_one, PARTS_AT_ONCE)
    return await asyncio.to_thread(merged, [record for own in found for record in own], [Place.root(schema)])


async def _read_what_is_there(part: Document, schema: Json, read: Read) -> Record:
    """A quote that is required, and that nothing in this part fits, is null here. Another part may have it."""
    while True:
        try:
            return await read(part, schema)
        except Refusal as refusal:
            schema = deepcopy(schema)
            named = (each for pointer, each in subschemas(schema) if f"#{pointer} allows no " in refusal.reason)
            if (lacking := next(named, None)) is None or lacking == {"type": "null"}:
                raise
            lacking.clear()
            lacking["type"] = "null"
