"""What comes out of the engine: frozen, and free of logic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ferrule.core.errors import FerruleError
from ferrule.core.types import Floats

Origin = Literal["sampled", "drafted", "forced", "closing"]


@dataclass(frozen=True, slots=True)
class Score:
    """A token's log-probability under the model itself, before bias, penalties and masks."""

    token: int
    logprob: float
    rank: int
    top_tokens: NDArray[np.int32]
    top_logprobs: Floats
    listed: tuple[float, ...]  # for `logprob_token_ids`


@dataclass(frozen=True)
class Finish:
    reason: Literal["stop", "length", "abort", "error"]
    matched: int | str | None = None
    eos: int | None = None  # the end-of-sequence token, if that is what stopped it
    error: FerruleError | None = None
    filled: tuple[str, ...] | None = None  # if it was closed early: the JSON pointers that were cut or made up


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    """What one choice has added since its last output. Each choice has exactly one with `finish`."""

    choice: int
    tokens: tuple[int, ...] = ()
    text: str = ""
    scores: tuple[Score, ...] = ()
    prompt_scores: tuple[Score, ...] = ()  # in the first output
    pooled: Floats | None = None
    cached_tokens: int = 0
    origins: tuple[Origin, ...] = ()  # of each token
    probs: tuple[float, ...] = ()  # of each token among those that were allowed; 1 unless they were asked for
    drafted: int = 0
    accepted: int = 0
    started: float | None = None  # its first step, on the monotonic clock
    time: float = 0
    finish: Finish | None = None
