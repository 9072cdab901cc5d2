"""What goes into the engine: frozen, and free of logic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ferrule.core.cursor import Constraint
from ferrule.core.types import Floats, Mask


class Pattern(Protocol):
    """What remains to be matched of a regular expression."""

    @property
    def nullable(self) -> bool:
        """Whether the match may end here."""

    def step(self, character: int, /) -> Pattern: ...


@dataclass(frozen=True, eq=False)
class Bias:
    tokens: NDArray[np.intp]
    values: Floats


@dataclass(frozen=True, eq=False)
class BadWords:
    """A word's last token is banned after its lead, which is the tokens before it."""

    always: Mask  # the words of one token
    # By a lead's last token: the lead, as the bytes of int32, and the token that it bans.
    after: Mapping[int, Sequence[tuple[bytes, int]]]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Its tables are built once, at admission, and shared by all choices."""

    max_tokens: int
    min_tokens: int = 0
    n: int = 1
    seed: int = 0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    penalty_window: int | None = None  # the last tokens that the three penalties look at; None is all
    logit_bias: Bias | None = None
    first_call_bias: Bias | None = None  # for the tokens that open a tool call, until one of them is written
    allowed_token_ids: Mask | None = None
    bad_words: BadWords | None = None
    null_bias: Mapping[bytes, float] = field(default_factory=dict)  # for null and [] after each key, as JSON spells it
    stop: tuple[str, ...] = ()
    stop_regex: Mapping[str, Pattern] = field(default_factory=dict)
    stop_token_ids: frozenset[int] = frozenset()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    shown_special_ids: frozenset[int] = frozenset()  # part of a constraint or a format, so never skipped
    drops_first_space: bool = False  # of the text, where the tokenizer writes one before every word
    logprobs: int | None = None  # how many alternatives; None scores nothing
    reports_probs: bool = False  # of each token among those that were allowed
    prompt_logprobs: int | None = None
    first_scored_position: int = 0  # of the prompt
    logprob_token_ids: tuple[int, ...] = ()  # scored at every position


@dataclass(frozen=True, eq=False)
class Adapter:
    """A LoRA adapter. Its requests hold it, so it outlives being unloaded."""

    name: str
    path: str
    digest: bytes  # of its weights
    weights: Any  # in the runner's own form


class ImageSpan(NamedTuple):
    """The tokens of an image that a decoder does not read as it reads text."""

    start: int
    end: int
    columns: int = 0  # if they are placed as a grid, and not in a line
    is_mutual: bool = False  # each sees the later ones too, so they are computed in one step


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Vectors that stand in for some of a prompt's tokens: the caller's own, or those of images."""

    positions: NDArray[np.intp]  # ascending
    vectors: Floats


@dataclass(frozen=True, eq=False)
class EncoderInput:
    """What an encoder reads: tokens, or the spectrogram of a recording."""

    values: NDArray[Any]
    length: int  # of the encoder's output
    digest: bytes


@dataclass(frozen=True, kw_only=True)
class Pooling:
    task: Literal["embed", "token_embed", "classify", "token_classify", "score"]
    second_text: int | None = None  # where it starts, in a pair that the model tells apart by token types
    token_type: int = 0  # of the first text
    activates: bool | None = None  # normalises an embedding, or turns logits into probabilities; None asks the model
    dimensions: int | None = None
    skipped: int = 0  # tokens at the start that an embedding leaves out


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    prompt: tuple[int, ...]  # the decoder's, if there is a source
    sampling: Sampling
    constraint: Constraint | None = None
    priority: int = 0  # lower runs first
    cache_salt: str = ""
    adapter: Adapter | None = None
    embeddings: Embeddings | None = None
    images: tuple[ImageSpan, ...] = ()
    media_ids: tuple[str, ...] = ()
    source: EncoderInput | None = None
    pooling: Pooling | None = None
    hold_as: str | None = None  # a ticket under which its prompt's pages outlast it
    caller: object = field(default_factory=object)  # the same for the prompts of one caller's request
    siblings_before: int = 0  # sequences of the same caller's request that come before this one's

    @property
    def input_length(self) -> int:
        return len(self.prompt) + (self.source.length if self.source else 0)
