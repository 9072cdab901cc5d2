"""A runner turns tokens into hidden states, and hidden states into logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ferrule.core.errors import Unavailable
from ferrule.core.request import Adapter, Embeddings, EncoderInput, ImageSpan, Pooling
from ferrule.core.types import Floats, Mask
from ferrule.families.protocol import LayerState, PagedKv
from ferrule.model.abilities import Abilities

PAGE_SIZE = 16


class StepFailed(Unavailable):
    """The step's pages may be half written, but the runner can go on with other steps."""

    culprits: Sequence[Chunk] = ()  # if they are known, the step's other sequences only start over


class StatePlan(NamedTuple):
    """Where a chunk's recurrent state is read and left. A slot may have been filled by an earlier chunk of the step."""

    source: int | None  # the slot to start from; None at the start of a sequence
    stops: Sequence[tuple[int, int]]  # ascending positions, up to the chunk's end, each with the slot for its state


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
    # A caller with one sequence and no scheduler may leave these out.
    window_pages: Sequence[int] | None = None  # as `pages`, for layers that slide; those out of sight are not read
    state: StatePlan | None = None
    is_long: bool = False  # its whole sequence has more tokens than `Abilities.long_after`
    images: Sequence[ImageSpan] = ()  # of its whole sequence; it ends within none that is mutual

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class PageStore(Protocol):
    page_bytes: int

    def read_page(self, page: int) -> bytes: ...

    def write_page(self, page: int, content: memoryview) -> None: ...


class WindowPool(NamedTuple):
    """The pages of the layers that slide."""

    store: PageStore
    page_count: int
    window: int  # the longest, in tokens
    step_tokens: int  # the most that one sequence may compute in a step, for its window to fit


class StatePool(NamedTuple):
    """How many slots there are for each use. A slot is one page of `store`, with the state of every recurrent layer."""

    store: PageStore
    snapshots: int
    sequences: int
    guesses: int

    @property
    def slot_count(self) -> int:
        return self.snapshots + self.sequences + self.guesses


class Runner(PageStore, Protocol):
    vocabulary_size: int
    context_length: int
    page_size: int
    page_count: int
    windows: WindowPool | None
    states: StatePool | None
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
        """A sliceable state for each wanted position, in order. Later steps must leave it as it is."""

    def logits(self, hidden: Any, masks: Sequence[Mask | None]) -> Sequence[Floats]:
        """Each state's logits, or its pooled result or error. Entries outside a row's mask are unspecified."""

    def release(self, source: EncoderInput) -> None:
        """No sequence reads this any more."""


def padded_rows(chunks: Sequence[Chunk], buckets: Sequence[int]) -> int | None:
    """The least of the ascending `buckets` that holds a step, if a graph could serve it."""
    rows, is_plain = sum(len(chunk.tokens) for chunk in chunks), not any(chunk.embeddings for chunk in chunks)
    return next((each for each in buckets if each >= rows), None) if is_plain else None


def sliding_layers(states: Sequence[LayerState], context: int) -> dict[int, PagedKv]:
    """Those whose pages can be freed before a sequence ends."""
    return {layer: kv for layer, kv in enumerate(states) if isinstance(kv, PagedKv) and 0 < kv.window < context}


def pages_behind(window: int, page_size: int) -> int:
    """How many earlier pages the first token of a page sees."""
    return -(-(window - 1) // page_size)


def cache_bytes(runner: Runner) -> int:
    """The most memory that its pages and slots can come to take."""
    windows, states = runner.windows, runner.states
    return (
        runner.page_count * runner.page_bytes
        + (windows.page_count * windows.store.page_bytes if windows else 0)
        + (states.slot_count * states.store.page_bytes if states else 0)
    )


def embeddings_within(embeddings: Embeddings | None, start: int, end: int) -> Embeddings | None:
    if embeddings is None:
        return None
    first, last = embeddings.positions.searchsorted([start, end])
    return Embeddings(embeddings.positions[first:last], embeddings.vectors[first:last]) if first < last else None
