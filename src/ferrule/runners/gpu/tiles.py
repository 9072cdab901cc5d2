"""Shares out a step's attention. A tile is a few rows of one chunk, with all of their keys or a part of them.

Chunks that decode have short tiles, whatever else is in the step. Keys are split only where they would keep one
processor at work long after the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

SPAN_NUMBERS = 8  # a `Span`, and one more so that 16 bytes divide it
MOST_SPLITS = 16
LEAST_SPLIT_KEYS = 128
_SHORT_ROWS, _LONGEST_SHORT_CHUNK = 4, 8
_LEAST_KEYS_PER_ROW = 16  # in a part, or writing the parts would cost more than it saves


class Span(NamedTuple):
    first_row: int
    rows: int
    first_position: int
    table: int  # where its pages start among the step's
    window_table: int
    split: int = 0
    splits: int = 1


class Room(NamedTuple):
    tile_rows: int
    tiles: int
    parts: int  # only so many of the first tiles may be parts


class Tiles(NamedTuple):
    spans: Tensor  # [tile, SPAN_NUMBERS]; one of no rows is unused
    pages: Tensor
    aheads: Tensor  # for each row, how many later positions it sees
    room: Room


def cut(chunks: Sequence[Span], bucket: int | None, busy_tiles: int) -> list[tuple[Room, NDArray[np.int32]]]:
    """The short tiles and the long ones. In a bucket their room is the same, whatever the chunks are."""
    rows = sum(chunk.rows for chunk in chunks)
    padding = range(rows, bucket or rows, _SHORT_ROWS)  # it reads the step's first page
    short = [Span(row, min(_SHORT_ROWS, padding.stop - row), 0, 0, 0) for row in padding]
    short += [chunk for chunk in chunks if chunk.rows <= _LONGEST_SHORT_CHUNK]
    long = [chunk for chunk in chunks if chunk.rows > _LONGEST_SHORT_CHUNK]
    most_long = None if bucket is None else 0 if bucket <= _LONGEST_SHORT_CHUNK else bucket // _LONGEST_SHORT_CHUNK
    return [
        _tiles(short, _SHORT_ROWS, bucket, busy_tiles),
        _tiles(long, 16 if (bucket or rows) <= 512 else 64, most_long, busy_tiles),
    ]


def _tiles(chunks: Sequence[Span], tile_rows: int, most: int | None, busy_tiles: int) -> tuple[Room, NDArray[np.int32]]:
    whole = [
        Span(first_row + offset, min(tile_rows, rows - offset), first_position + offset, table, window_table)
        for first_row, rows, first_position, table, window_table, _, _ in chunks
        for offset in range(0, rows, tile_rows)
    ]
    keys = [tile.first_position + tile.rows for tile in whole]
    share = max(LEAST_SPLIT_KEYS, _LEAST_KEYS_PER_ROW * tile_rows, -(-sum(keys) // busy_tiles))
    splits = [min(MOST_SPLITS, own // share) for own in keys]  # so there are at most `busy_tiles` parts
    parts = [
        tile._replace(split=split, splits=count)
        for tile, count in zip(whole, splits, strict=True)
        if count > 1
        for split in range(count)
    ]
    used = parts + [tile for tile, count in zip(whole, splits, strict=True) if count <= 1]
    room = Room(tile_rows, len(used), len(parts))
    if most is not None:
        most_parts = min(busy_tiles, most * MOST_SPLITS)
        room = Room(tile_rows, most + most_parts, most_parts)
    spans = np.zeros((room.tiles, SPAN_NUMBERS), np.int32)
    if used:
        spans[: len(used), : len(Span._fields)] = used
    return room, spans
