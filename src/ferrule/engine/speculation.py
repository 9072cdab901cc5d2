"""Guesses a sequence's next tokens without a model, so that one pass can confirm several.

A guess is only ever compared with what the sampler picks, so it changes when an answer comes and never what it is.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ferrule.core.cursor import Lookahead
from ferrule.core.types import Mask
from ferrule.engine.copies import LONGEST_VALUE, open_value, rest_of_copy
from ferrule.model.pieces import Pieces
from ferrule.runners.picking import holds

_MOST_GUESSES = 12
_SEARCHED_BYTES = 1 << 16
# How often a guess is right before a sequence has shown its own habits: by the bytes that matched, or by its source.
_FROM_GRAMMAR, _COPY, _END_OF_COPY = 0, -1, -2
_PRIOR = {_FROM_GRAMMAR: 0.85, _COPY: 0.85, _END_OF_COPY: 0.85, 24: 0.8, 12: 0.6, 6: 0.4, 2: 0.25}
_LENGTHS = [length for length in _PRIOR if length > 0]
_LENGTHS_BEFORE_VALUE = _LENGTHS[:2]  # every value comes after the same few bytes
_LEARNING = 0.2
_FORGETTING = 0.01  # a step, so that a source which has failed is tried again


class Guess(NamedTuple):
    tokens: list[int]  # the guessed token, and those that it would force
    mask: Mask | None  # what could follow them
    source: int


class Drafter:
    def __init__(self, vocabulary: Pieces, prompt_length: int) -> None:
        self._vocabulary, self._pieces = vocabulary, vocabulary.pieces
        self._prompt_length = prompt_length
        self._text = bytearray()
        self._starts: list[int] = []  # of each token in the text
        self._odds = dict(_PRIOR)

    def propose(
        self, tokens: list[int], mask: Mask | None, ahead: Lookahead | None, pays: Callable[[float, int, int], bool]
    ) -> list[Guess]:
        """`pays` is asked with the chance that every guess so far is right, the rows before this one, and its own.

        The guesses get masks only if there is one to start from.
        """
        for known in tokens[len(self._starts) :]:
            self._starts.append(len(self._text))
            self._text += self._pieces[known]
        for each, prior in _PRIOR.items():
            self._odds[each] += _FORGETTING * (prior - self._odds[each])
        guesses: list[Guess] = []
        recent, chance, rows = bytes(self._text[-LONGEST_VALUE:]), 1.0, 0
        while len(guesses) < _MOST_GUESSES:
            allows = ahead.allows if ahead and mask is None else partial(holds, mask)
            token, source = ahead.expected() if ahead else None, _FROM_GRAMMAR
            if token is None:
                token, source = self._from_text(tokens, recent, allows)
            if token is None or not allows(token):
                break
            if not pays(chance := chance * self._odds[source], rows, 1):
                break
            written = ahead.advance(token) if ahead else [token]
            if len(written) > 1 and not pays(chance, rows, len(written)):
                break
            mask = ahead.mask() if ahead and mask is not None else None
            guesses.append(Guess(written, mask, source))
            rows += len(written)
            recent += b"".join(self._pieces[each] for each in written)
        return guesses

    def learn(self, source: int, was_right: bool) -> None:
        self._odds[source] += _LEARNING * (was_right - self._odds[source])

    def _from_text(self, tokens: list[int], recent: bytes, allows: Callable[[int], bool]) -> tuple[int | None, int]:
        value = open_value(recent)
        if value and not value.text:
            return self._continuation(tokens, recent, _LENGTHS_BEFORE_VALUE)
        if value and (rest := rest_of_copy(value, self._end_of_prompt())) is not None:
            if rest:
                choices = self._vocabulary.spell(rest)[:1]
            else:
                choices = [token for end in value.ends if (token := self._vocabulary.ordinary_ids.get(end)) is not None]
            return next((token for token in choices if allows(token)), None), _COPY if rest else _END_OF_COPY
        return self._continuation(tokens, recent, _LENGTHS)

    def _end_of_prompt(self) -> bytes:
        end = self._starts[self._prompt_length] if self._prompt_length < len(self._starts) else len(self._text)
        return bytes(self._text[max(0, end - _SEARCHED_BYTES) : end])

    def _continuation(self, tokens: list[int], recent: bytes, lengths: list[int]) -> tuple[int | None, int]:
        """By bytes, since a copied word loses its leading space, and with it its token, after a quote."""
        for length in lengths:
            ending = recent[-length:]
            found = self._text.rfind(ending, max(0, len(self._text) - _SEARCHED_BYTES), len(self._text) - 1)
            index = bisect_left(self._starts, found + len(ending))
            if found >= 0 and self._starts[index : index + 1] == [found + len(ending)]:
                return tokens[index], length
        return None, 0
