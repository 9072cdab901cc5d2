"""Chooses the examples that the model is shown before a text.

Some are the same for every text, and come first, so that the engine computes them once. The nearest few follow.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ferrule.constraints.words import words

_MOST_FIXED, _FIXED_CHARACTERS = 12, 3000
_MOST_NEAR = 4
# Near examples are computed for each text. These bound them, in characters, to a small multiple of the text's own cost.
_NEAR_CHARACTERS, _NEAR_PER_CHARACTER = 200, 1.5
_IN_ANSWER = 2.0  # a word counts for more where the example shows which field it belongs to
_ALREADY_SHOWN = 0.3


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
        self._turns, self._room = [turn for turn in dict.fromkeys(turns) if turn.length <= room // 2], room

    def __bool__(self) -> bool:
        return bool(self._turns)

    def choose(self, text: str) -> list[Turn]:
        return self._index.choose(text)

    @cached_property
    def _index(self) -> _Index:
        """It is never built if embeddings settle every field."""
        return _Index(self._turns, self._room)


class _Index:
    def __init__(self, turns: Sequence[Turn], room: int) -> None:
        self._fixed = _covering(turns, min(_FIXED_CHARACTERS, room // 2))
        self._others = [turn for turn in turns if turn not in self._fixed]
        self._near_room = room // 2
        self._lengths = np.array([turn.length for turn in self._others])
        postings: dict[str, dict[int, float]] = defaultdict(dict)
        for index, turn in enumerate(self._others):
            terms, in_answer = _terms(turn.text), _terms(turn.answer)
            for term in terms:
                postings[term][index] = (_IN_ANSWER if term in in_answer else 1) / len(terms) ** 0.3
        self._postings = {
            term: (np.array(list(held)), np.array(list(held.values()))) for term, held in postings.items()
        }

    def choose(self, text: str) -> list[Turn]:
        """The nearest comes last. Each is chosen for the rare words of the text that those before it lack."""
        known = sorted(_terms(text) & self._postings.keys())
        weights = {term: math.log(1 + len(self._others) / len(self._postings[term][0])) for term in known}
        room = min(self._near_room, _NEAR_CHARACTERS + _NEAR_PER_CHARACTER * len(text))
        near: list[int] = []
        while weights and len(near) < _MOST_NEAR:
            scores = np.zeros(len(self._others))
            for term, weight in weights.items():
                holders, strengths = self._postings[term]
                scores[holders] += weight * strengths
            scores[near] = scores[self._lengths > room] = 0
            if not scores.any():
                break
            near.append(best := int(scores.argmax()))
            room -= self._others[best].length
            for term in _terms(self._others[best].text) & weights.keys():
                weights[term] *= _ALREADY_SHOWN
        return [*self._fixed, *(self._others[index] for index in reversed(near))]


def _terms(text: str) -> set[str]:
    units = [word for word in words(text.casefold()) if any(map(str.isalnum, word))]
    return {*units, *map(" ".join, pairwise(units))}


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
