"""A rank whose step has failed puts zeros into the step's remaining sums, so that the others get to its end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ferrule.runners.parallel.group import Group
from ferrule.runners.protocol import Chunk, Runner, padded_rows


class _Sum(NamedTuple):
    width: int
    dtype: torch.dtype
    is_of_logits: bool  # so it has only the wanted rows, and at least one

    def size(self, chunks: Sequence[Chunk], buckets: Sequence[int]) -> int:
        rows = sum(len(chunk.wanted if self.is_of_logits else chunk.tokens) for chunk in chunks)
        return (padded_rows(chunks, buckets) or max(1, rows)) * self.width * self.dtype.itemsize


class StandIns:
    """Their room is reserved before a step, since there may be no memory left once it has failed."""

    def __init__(self, runner: Runner, group: Group) -> None:
        """Every step makes the same sums, which this learns from a step of its own on the first page."""
        self._group, self._buckets = group, getattr(runner, "buckets", ())
        group.made.clear()
        getattr(runner, "forward_without_graph", runner.forward)([Chunk([0, 0], 0, [0], [1])])
        self._sums = [_Sum(shape[-1], dtype, shape.numel() == shape[-1]) for shape, dtype in group.made]
        self.reserve(0)

    def room_for(self, chunks: Sequence[Chunk]) -> int:
        return max(each.size(chunks, self._buckets) for each in set(self._sums))

    def reserve(self, size: int) -> None:
        self._room = torch.empty(size, dtype=torch.uint8, device=self._group.place)

    def finish(self, chunks: Sequence[Chunk]) -> None:
        for each in self._sums[len(self._group.made) :]:
            self._group.sum(self._room[: each.size(chunks, self._buckets)].view(each.dtype).zero_())
