"""What the engine asks of logits that stay on a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ferrule.core.output import Score
from ferrule.core.request import Bias
from ferrule.core.types import Floats, Mask

LOWEST_LOGPROB = -9999.0
LARGEST_LOGIT = 1e30


@dataclass(frozen=True, eq=False)
class Penalties:
    """Changes to a row's logits, in this order."""

    biases: Sequence[Bias]
    seen: NDArray[np.intp] | None  # their logits are divided by `repetition` if positive, and else multiplied
    repetition: float
    counted: Bias | None


class Draw(NamedTuple):
    """One pick, but for its mask."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    key: int  # of the noise
    penalties: Penalties | None = None
    reports_prob: bool = False


class Pick(NamedTuple):
    token: int | None  # None if no allowed token has a finite logit
    prob: float  # among the allowed tokens, or 1 if that was not asked for


class Scoring(NamedTuple):
    token: int | None  # None is the row's own pick
    alternatives: int
    listed: tuple[int, ...]


class Question(NamedTuple):
    """What a row's reader expects to ask. The answers for all rows then come back together."""

    mask: Mask | None = None  # holds all that the reader could pick
    draw: Draw | None = None
    scoring: Scoring | None = None


class DeviceRow(Protocol):
    """One row's logits, which never change. What was not expected costs another trip to the device."""

    def pick(self, draw: Draw, mask: Mask | None) -> Pick: ...

    def score(self, scoring: Scoring) -> Score: ...


Logits = Floats | DeviceRow


class PicksOnDevice(Protocol):
    """A runner whose `forward` returns while the device is still at work."""

    rows_at_once: int

    def ask(self, hidden: Any, questions: Sequence[Question]) -> Sequence[DeviceRow]: ...


def holds(mask: Mask | None, token: int) -> bool:
    return mask is None or bool(mask[token // 32] >> token % 32 & 1)


def is_narrow(mask: Mask | None) -> bool:
    """Whether its logits take much less work than all of them do."""
    return mask is not None and bool(np.count_nonzero(mask) * 4 < len(mask))
