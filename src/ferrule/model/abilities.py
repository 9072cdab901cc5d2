"""What a model takes beside text. Admission reads this, and needs to know no runner."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from ferrule.core.request import EncoderInput
from ferrule.core.types import Floats

if TYPE_CHECKING:
    from PIL.Image import Image


class LowRank(NamedTuple):
    """Adds `up @ down @ input` to a layer's output."""

    down: Floats
    up: Floats  # with the adapter's scale in it


class AdapterHost(Protocol):
    @property
    def shapes(self) -> Mapping[str, tuple[int, int]]:
        """The outputs and inputs of each layer that can be adapted, by its name in the model."""

    def prepare(self, updates: Mapping[str, LowRank]) -> object:
        """An adapter's weights, as `forward` takes them. It may be called during a step."""


class Tiles(NamedTuple):
    tokens: list[int]  # what an image's placeholder becomes
    encoders: list[Callable[[], Floats]]  # each gives the vectors for the next few soft tokens among those
    columns: int = 0  # if the decoder places the soft tokens as a grid


@dataclass(frozen=True, kw_only=True)
class Vision:
    placeholder: int  # one for each image, as a chat template writes it
    soft_token: int  # a vector of the image stands in for each
    tiles: Callable[[Image], Tiles]
    margin: str = ""  # text on both sides of a placeholder, which is tokenized with its neighbours
    is_mutual: bool = False  # whether an image's soft tokens see the later ones too


@dataclass(frozen=True, kw_only=True)
class SpeechInput:
    rate: int
    window: int  # the samples that the encoder reads at once
    spectrogram: Callable[[Floats], Floats]
    languages: Mapping[str, int]  # empty for a model of English alone
    after_language: tuple[int, ...]
    before_context: int | None
    suppressed: tuple[int, ...]
    suppressed_at_first: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Encoder:
    context_length: int
    decoder_start: int
    speech: SpeechInput | None = None

    def blank_source(self) -> EncoderInput:
        """For probes."""
        if self.speech:
            return EncoderInput(self.speech.spectrogram(np.zeros(1, np.float32)), self.context_length, b"blank")
        return EncoderInput(np.arange(5, 12), 7, b"blank")


@dataclass(frozen=True, kw_only=True)
class Pooler:
    tasks: tuple[str, ...]  # the default first
    width: int
    labels: tuple[str, ...] = ()
    dimensions: Callable[[int], bool] = lambda count: False  # whether an embedding may be cut to this length
    prompts: Mapping[str | None, str] = field(default_factory=dict)  # to put before a text; the default is under None
    pools_prompt: bool = True  # whether a prompt's tokens count towards an embedding
    lowers: bool = False  # the case of its texts
    similarity: str = "cosine"  # of two embeddings


@dataclass(frozen=True, kw_only=True)
class Abilities:
    embedding_width: int | None = None
    adapters: AdapterHost | None = None
    vision: Vision | None = None
    most_mutual_rows: int = 0  # of one chunk, that can all see each other
    encoder: Encoder | None = None
    pooler: Pooler | None = None
    long_after: int | None = None  # under LongRoPE, a sequence with more tokens marks all its positions in another way

    @property
    def speech(self) -> SpeechInput | None:
        return self.encoder.speech if self.encoder else None
