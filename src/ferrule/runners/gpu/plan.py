"""A step as plain data: all that a process needs, beside its weights and pages, to compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ferrule.core.types import Floats
from ferrule.runners.protocol import PAGE_SIZE, Chunk

Indexes = NDArray[np.int64]


class Shape(NamedTuple):
    """What decides which kernels are launched, and on what grids. A graph serves one shape."""

    rows: int
    tiles: int

    @property
    def tile_rows(self) -> int:
        return 4 if self.rows <= 64 else 16 if self.rows <= 512 else 64

    @property
    def section(self) -> int:
        """The room for one number a row. Triton would compile again for an address that 16 does not divide."""
        return self.rows + -self.rows % 4


class StepPlan(NamedTuple):
    shape: Shape
    # One array, so that it takes one copy: each row's token, position, KV slot and whether its sequence is long;
    # then the tiles' spans; then the chunks' page tables.
    numbers: NDArray[np.int32]
    wanted: Indexes  # the rows whose final states are returned
    adapters: dict[int, Indexes]  # the rows of each adapter, by its number
    stand_ins: tuple[Indexes, Floats] | None  # rows, and the vectors that replace their tokens


class Tiles(NamedTuple):
    """A step's rows, cut into runs of one chunk each."""

    spans: Tensor  # [tile, 4]: the first row, how many, the first position, and where its table starts in `pages`
    pages: Tensor
    most_rows: int
    processors: int  # of the device


class Inputs(NamedTuple):
    """A plan's numbers, on the device."""

    tokens: Tensor
    positions: Tensor
    slots: Tensor
    is_long: Tensor
    tiles: Tiles

    @classmethod
    def of(cls, numbers: Tensor, shape: Shape, processors: int) -> Inputs:
        by_row, spans, pages = numbers.tensor_split([4 * shape.section, 4 * (shape.section + shape.tiles)])
        tokens, positions, slots, is_long = by_row.view(4, -1)[:, : shape.rows]
        return cls(tokens, positions, slots, is_long, Tiles(spans.view(-1, 4), pages, shape.tile_rows, processors))


def plan_step(chunks: Sequence[Chunk], buckets: Sequence[int] = ()) -> StepPlan:
    """Pads the step to the least of the ascending `buckets` that holds it, if a graph could serve it."""
    rows = sum(len(chunk.tokens) for chunk in chunks)
    is_plain = not any(chunk.embeddings for chunk in chunks)
    bucket = next((each for each in buckets if each >= rows), None) if is_plain else None
    shape = Shape(bucket or rows, bucket or 0)
    tile_rows, padding = shape.tile_rows, shape.section - rows
    tokens: list[int] = []
    positions: list[int] = []
    slots: list[int] = []
    is_long: list[int] = []
    spans: list[int] = []
    pages: list[int] = []
    wanted: list[int] = []
    adapters: dict[int, list[int]] = {}
    replaced: list[Indexes] = []
    for chunk in chunks:
        origin, end = len(tokens) - chunk.start, chunk.start + len(chunk.tokens)
        own = range(chunk.start, end)
        tokens += chunk.tokens
        positions += own
        slots += [chunk.pages[position // PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE for position in own]
        is_long += [chunk.is_long] * len(own)
        for first in own[::tile_rows]:
            spans += (origin + first, min(tile_rows, end - first), first, len(pages))
        pages += chunk.pages
        wanted += [origin + position for position in chunk.wanted]
        if chunk.adapter:
            adapters.setdefault(chunk.adapter.weights.number, []).extend(range(origin + chunk.start, origin + end))
        if chunk.embeddings:
            replaced.append(origin + chunk.embeddings.positions)
    padding_tile = min(tile_rows, PAGE_SIZE)
    for row in range(rows, shape.rows, padding_tile):  # padding stores nothing, and reads the step's first page
        spans += (row, min(padding_tile, shape.rows - row), 0, 0)
    shape = shape._replace(tiles=bucket or len(spans) // 4)
    spans += [0] * (4 * shape.tiles - len(spans))
    zeros = [0] * padding
    numbers = [*tokens, *zeros, *positions, *zeros, *slots, *[-1] * padding, *is_long, *zeros, *spans, *pages]
    vectors = [chunk.embeddings.vectors for chunk in chunks if chunk.embeddings]
    return StepPlan(
        shape,
        np.array(numbers, np.int32),
        np.array(wanted, np.int64),
        {number: np.array(own_rows, np.int64) for number, own_rows in adapters.items()},
        (np.concatenate(replaced), np.concatenate(vectors)) if vectors else None,
    )
