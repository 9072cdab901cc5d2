"""A step as plain data: all that a process needs, beside its weights and pages, to compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ferrule.core.types import Floats
from ferrule.runners.gpu import tiles
from ferrule.runners.gpu.tiles import SPAN_NUMBERS, Room, Span, Tiles
from ferrule.runners.image_rows import horizons
from ferrule.runners.protocol import PAGE_SIZE, Chunk, padded_rows

Indexes = NDArray[np.int64]

_ROW_NUMBERS = 7  # the fields of `Inputs` that have one for each row, and how far ahead it sees


class Shape(NamedTuple):
    """What decides which kernels are launched, and on what grids. A graph serves one shape."""

    rows: int
    short: Room  # for the tiles of chunks that decode
    long: Room

    @property
    def section(self) -> int:
        """The room for one number a row. Triton would compile again for an address that 16 does not divide."""
        return self.rows + -self.rows % 4


class StepPlan(NamedTuple):
    shape: Shape
    numbers: NDArray[np.int32]  # one array, so that it takes one copy: by row, then the spans, then the page tables
    wanted: Indexes  # the rows whose final states are returned
    adapters: dict[int, Indexes]  # the rows of each adapter, by its number
    stand_ins: tuple[Indexes, Floats] | None  # rows, and the vectors that replace their tokens


class Inputs(NamedTuple):
    """A plan's numbers, on the device."""

    tokens: Tensor
    positions: Tensor
    slots: Tensor
    window_slots: Tensor
    variants: Tensor  # whether its sequence is long; for an encoder, its position's embedding
    token_types: Tensor
    tiles: tuple[Tiles, ...]

    @classmethod
    def of(cls, numbers: Tensor, shape: Shape) -> Inputs:
        sizes = [_ROW_NUMBERS * shape.section, SPAN_NUMBERS * shape.short.tiles, SPAN_NUMBERS * shape.long.tiles]
        by_row, short, long, pages = numbers.tensor_split(np.cumsum(sizes).tolist())
        *columns, aheads = by_row.view(_ROW_NUMBERS, -1)[:, : shape.rows]
        both = (
            Tiles(spans.view(-1, SPAN_NUMBERS), pages, aheads, room)
            for spans, room in ((short, shape.short), (long, shape.long))
            if room.tiles
        )
        return cls._make([*columns, tuple(both)])


def plan_step(
    chunks: Sequence[Chunk],
    buckets: Sequence[int] = (),
    busy_tiles: int = 1,
    lookups: tuple[Sequence[int], Sequence[int]] | None = None,
) -> StepPlan:
    """`busy_tiles` keep the whole device at work. An encoder's `lookups` are its `variants` and `token_types`."""
    rows, bucket = sum(len(chunk.tokens) for chunk in chunks), padded_rows(chunks, buckets)
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    window_slots: list[int] = []
    is_long: list[int] = []
    aheads: list[int] = []
    spans: list[Span] = []
    pages: list[int] = []
    wanted: list[int] = []
    adapters: dict[int, list[int]] = {}
    replaced: list[Indexes] = []
    for chunk in chunks:
        origin, own = len(tokens) - chunk.start, range(chunk.start, chunk.end)
        window_table = len(pages) + (len(chunk.pages) if chunk.window_pages else 0)
        spans.append(Span(len(tokens), len(own), chunk.start, len(pages), window_table))
        tokens += chunk.tokens
        positions += own
        slots += (own_slots := _slots(own, chunk.pages))
        window_slots += _slots(own, chunk.window_pages) if chunk.window_pages else own_slots
        is_long += [chunk.is_long] * len(own)
        aheads += (horizons(chunk) - own).tolist() if chunk.images else [0] * len(own)
        pages += chunk.pages
        pages += chunk.window_pages or ()
        wanted += [origin + position for position in chunk.wanted]
        if chunk.adapter:
            adapters.setdefault(chunk.adapter.weights.number, []).extend(range(len(tokens) - len(own), len(tokens)))
        if chunk.embeddings:
            replaced.append(origin + chunk.embeddings.positions)
    (short_room, short), (long_room, long) = tiles.cut(spans, bucket, busy_tiles)
    shape = Shape(bucket or rows, short_room, long_room)
    by_row = np.zeros((_ROW_NUMBERS, shape.section), np.int32)
    by_row[2:4] = -1  # padding stores nothing
    by_row[:, :rows] = [tokens, positions, slots, window_slots, *(lookups or (is_long, [0] * rows)), aheads]
    vectors = [chunk.embeddings.vectors for chunk in chunks if chunk.embeddings]
    return StepPlan(
        shape,
        np.concatenate([by_row.ravel(), short.ravel(), long.ravel(), np.array(pages, np.int32)]),
        np.array(wanted, np.int64),
        {number: np.array(own_rows, np.int64) for number, own_rows in adapters.items()},
        (np.concatenate(replaced), np.concatenate(vectors)) if vectors else None,
    )


def _slots(positions: range, pages: Sequence[int]) -> list[int]:
    return [pages[position // PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE for position in positions]
