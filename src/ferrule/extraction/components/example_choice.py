"""Chooses the examples that the model is shown before a text.

Some are the same for every text, and come first, so that the engine computes them once. The nearest few follow.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.extraction.search import TextIndex

_MOST_FIXED, _FIXED_CHARACTERS = 12, 3000
_MOST_NEAR = 4
# Near examples are computed for each text. These bound them, in characters, to a small multiple of the text's own cost.
_NEAR_CHARACTERS, _NEAR_PER_CHARACTER = 200, 1.5


@dataclass(frozen=True)
class Turn:
    """An example as the model sees it."""

    text: str
    answer: str
    traits: tuple[str, ...]  # the fields that it fills, and the labels that it has

    @property
    def length(self) -> int:
        return len(self.text) + len(self.answer)


class ExampleChooser:
    def __init__(self, turns: Sequence[Turn], room: int) -> None:
        """`room` is the most characters that the examples of one prompt may have."""
        self._fixed, self._near_room = _covering(turns, min(_FIXED_CHARACTERS, room // 2)), room // 2
        self._others = [turn for turn in turns if turn not in self._fixed]
        self._index = TextIndex([turn.text for turn in self._others]) if self._others else None

    def choose(self, text: str) -> list[Turn]:
        """The nearest comes last."""
        room, near = min(self._near_room, _NEAR_CHARACTERS + _NEAR_PER_CHARACTER * len(text)), list[Turn]()
        for index in np.argsort(-self._index.cosines(text), kind="stable") if self._index else ():
            if len(near) < _MOST_NEAR and (turn := self._others[index]).length <= room:
                near.append(turn)
                room -= turn.length
        return [*self._fixed, *reversed(near)]


def _covering(turns: Sequence[Turn], room: int) -> list[Turn]:
    """Short examples that together show each field, about equally often."""
    chosen: list[Turn] = []
    shown: Counter[str] = Counter()

    def worth(turn: Turn) -> float:
        return sum(1 / (1 + shown[trait]) ** 2 for trait in turn.traits) / math.sqrt(turn.length)

    while len(chosen) < _MOST_FIXED and (
        left := [turn for turn in turns if turn.length <= room and turn not in chosen]
    ):
        chosen.append(best := max(left, key=worth))
        shown.update(best.traits)
        room -= best.length
    return chosen
