"""A runner turns tokens into hidden states, and hidden states into logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ferrule.request import Floats, Mask


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive tokens of one sequence. Its pages may be filled by another chunk of the same step."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    wanted: Sequence[int]  # ascending positions whose hidden state is needed


class Runner(Protocol):
    vocabulary_size: int
    context_length: int
    page_size: int
    page_count: int
    page_bytes: int

    def forward(self, chunks: Sequence[Chunk]) -> Floats:
        """One hidden state for each wanted position, in order."""

    def logits(self, hidden: Floats, masks: Sequence[Mask | None]) -> Sequence[Floats]:
        """One row of logits for each hidden state. Entries outside a row's mask are unspecified."""
