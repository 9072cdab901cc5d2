"""A runner turns tokens into hidden states, and hidden states into logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ferrule.core.request import Adapter, Embeddings, EncoderInput, Pooling
from ferrule.core.types import Floats, Mask
from ferrule.model.abilities import Abilities

PAGE_SIZE = 16


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive tokens of one sequence. Its pages may be filled by another chunk of the same step."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    wanted: Sequence[int]  # ascending positions whose hidden state is needed
    adapter: Adapter | None = None
    embeddings: Embeddings | None = None  # within these tokens
    source: EncoderInput | None = None
    pooling: Pooling | None = None


class Runner(Protocol):
    vocabulary_size: int
    context_length: int
    page_size: int
    page_count: int
    page_bytes: int
    most_sequences: int  # that may run at once, for what each keeps outside its pages
    efficient_rows: int  # a step with fewer is not much shorter
    abilities: Abilities
    # For people to read.
    device: str
    kernel: str
    threads: int
    quantization: str
    kv_cache_dtype: str
    weight_bytes: int

    def forward(self, chunks: Sequence[Chunk]) -> Any:
        """A sliceable state for each wanted position, in order."""

    def logits(self, hidden: Any, masks: Sequence[Mask | None]) -> Sequence[Floats]:
        """Each state's logits, or its pooled result. Entries outside a row's mask are unspecified."""

    def read_page(self, page: int) -> bytes: ...

    def write_page(self, page: int, content: memoryview) -> None: ...

    def release(self, source: EncoderInput) -> None:
        """No sequence reads this any more."""


def embeddings_within(embeddings: Embeddings | None, start: int, end: int) -> Embeddings | None:
    if embeddings is None:
        return None
    first, last = embeddings.positions.searchsorted([start, end])
    return Embeddings(embeddings.positions[first:last], embeddings.vectors[first:last]) if first < last else None
