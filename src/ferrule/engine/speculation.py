"""Guesses a sequence's next tokens, so that one pass can confirm several.

A guess is only ever compared with what the sampler picks, so it changes when an answer comes and never what it is.
"""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from ferrule.core.cursor import Lookahead
from ferrule.core.types import Floats, Mask
from ferrule.engine.copies import Copier, Odds
from ferrule.engine.draft_model import DraftModel
from ferrule.model.pieces import Pieces
from ferrule.runners.picking import Pick, holds, is_narrow

_MOST_GUESSES = 16
_SECONDS_PER_GUESS = 0.0002  # to make it and follow the grammar
_WORTH = 0.6  # of a step, for a guess that is right: the step that it spares would have brought guesses of its own
_ROWS_READ_PER_STEP = (
    32  # a draft model starts on a text only once the answer has taken so long that reading it is little more
)
_SALTS_KEPT, _HABITS_KEPT = 32, 1024
_SEARCHED_BYTES = 1 << 16
_LEAST_MESSAGE_BYTES = 16  # a shorter text between two special tokens is the name of a role
# How often a guess is right before a sequence has shown its own habits: by the bytes that matched, or by its source.
_FROM_GRAMMAR, _OPENING, _COPY, _SURE_DRAFT, _DRAFT, _UNSURE_DRAFT, _ANY_DRAFT = range(0, -7, -1)
_PRIOR = {_FROM_GRAMMAR: 0.85, _OPENING: 0.8, _COPY: 1, 24: 0.8, 12: 0.6, 6: 0.4, 2: 0.25}
_PRIOR |= {_SURE_DRAFT: 0.9, _DRAFT: 0.65, _UNSURE_DRAFT: 0.4, _ANY_DRAFT: 0.75}
_LENGTHS = [length for length in _PRIOR if length > 0]
_OPENINGS = (b' "', b' ["', b' [{"', b' {"', b'"')
_LEARNING = 0.2
_FORGETTING = 0.01  # a step, so that a source which has failed is tried again


class _Candidate(NamedTuple):
    token: int
    source: int
    chance: float


class Guess(NamedTuple):
    tokens: list[int]  # the guessed token, and those that it would force
    mask: Mask | None  # what could follow them
    source: int


class Pays(Protocol):
    def __call__(self, chance: float, before: int, own: int, seconds: float = 0) -> bool:
        """Is asked with the chance of sparing a step, the rows before a guess, its own, and the time to make it."""


Picker = Callable[[Floats, Mask | None, tuple[int, ...]], Pick]  # from logits, under a mask, after some guessed tokens


Habits = LRUCache[Hashable, float]


class HabitsBySalt(LRUCache[str, Habits]):
    """What earlier answers have shown. It changes how long an answer takes, so it is kept apart as prefixes are."""

    def __init__(self) -> None:
        super().__init__(_SALTS_KEPT)

    def __missing__(self, salt: str) -> Habits:
        return self.setdefault(salt, LRUCache(_HABITS_KEPT))


class Drafter:
    def __init__(self, vocabulary: Pieces, prompt_length: int, habits: Habits, model: DraftModel | None) -> None:
        self._vocabulary, self._pieces = vocabulary, vocabulary.pieces
        self._prompt_length, self._habits = prompt_length, habits
        self._text = bytearray()
        self._starts: list[int] = []  # of each token in the text
        self._odds = dict(_PRIOR)
        self._copier: Copier | None = None
        self._model, self._name = model, object()
        self._steps_without_model = 0
        self.model_seconds = 0.0  # of this thread

    def propose(
        self, tokens: list[int], mask: Mask | None, ahead: Lookahead | None, pays: Pays, pick: Picker
    ) -> list[Guess]:
        """The guesses get masks only if there is one to start from."""
        self._read(tokens)
        self._steps_without_model += 1
        for each, prior in _PRIOR.items():
            self._odds[each] += _FORGETTING * (prior - self._odds[each])
        guesses: list[Guess] = []
        guessed: tuple[int, ...] = ()
        chance = _WORTH
        while len(guesses) < _MOST_GUESSES:
            allows = ahead.allows if ahead and mask is None else partial(holds, mask)
            best = next((each for each in self._candidates(tokens, guessed, ahead) if allows(each.token)), None)
            if self._model_pays(tokens, guessed, best, chance, pays):
                mask = ahead.mask() if ahead and mask is None else mask
                best = self._from_model(tokens, guessed, mask, pick) or best
            if best is None or not pays(chance := chance * best.chance, len(guessed), 1, _SECONDS_PER_GUESS):
                break
            written = ahead.advance(best.token) if ahead else [best.token]
            if len(written) > 1 and not pays(chance, len(guessed), len(written)):
                break
            # Once one row needs the whole head, the others cost less than their masks would.
            mask = ahead.mask() if ahead and is_narrow(mask) else None
            guesses.append(Guess(written, mask, best.source))
            guessed += tuple(written)
            if best.token in self._vocabulary.eos_ids:
                break
        return guesses

    def learn(self, source: int, was_right: bool) -> None:
        self._odds[source] += _LEARNING * (was_right - self._odds[source])

    def _model_pays(
        self, tokens: list[int], guessed: tuple[int, ...], rival: _Candidate | None, chance: float, pays: Pays
    ) -> bool:
        if self._model is None:
            return False
        is_due = self._model.unread(self._name, len(tokens)) <= _ROWS_READ_PER_STEP * (1 + self._steps_without_model)
        gain = self._odds[_ANY_DRAFT] - (rival.chance if rival and rival.chance > 0.5 else 0)
        return is_due and pays(chance * gain, len(guessed), 1, self._model.seconds_per_guess)

    def _from_model(
        self, tokens: list[int], guessed: tuple[int, ...], mask: Mask | None, pick: Picker
    ) -> _Candidate | None:
        assert self._model
        started, self._steps_without_model = time.thread_time(), 0
        token, prob = pick(self._model.logits_after(self._name, [*tokens, *guessed]), mask, guessed)
        self.model_seconds += time.thread_time() - started
        source = _SURE_DRAFT if prob > 0.7 else _DRAFT if prob > 0.3 else _UNSURE_DRAFT
        self._odds[_ANY_DRAFT] += _LEARNING * (self._odds[source] - self._odds[_ANY_DRAFT])
        return None if token is None else _Candidate(token, source, self._odds[source])

    def _read(self, tokens: list[int]) -> None:
        known = len(self._starts)
        for token in tokens[known:]:
            self._starts.append(len(self._text))
            self._text += self._pieces[token]
        if self._copier is None:
            self._copier = self._copier_for(tokens[: self._prompt_length])
        self._copier.read(b"".join(self._pieces[token] for token in tokens[max(known, self._prompt_length) :]))

    def _copier_for(self, prompt: list[int]) -> Copier:
        bounds = [*self._starts, len(self._text)]
        marks = [index for index, token in enumerate(prompt) if token in self._vocabulary.special_ids]
        texts = [(bounds[before + 1], bounds[after]) for before, after in pairwise([-1, *marks, len(prompt)])]
        start, end = next((each for each in reversed(texts) if each[1] - each[0] > _LEAST_MESSAGE_BYTES), texts[-1])
        first = max(0, end - _SEARCHED_BYTES)
        return Copier(bytes(self._text[first:end]), max(0, start - first), Odds(self._habits))

    def _candidates(self, tokens: list[int], guessed: tuple[int, ...], ahead: Lookahead | None) -> Iterator[_Candidate]:
        """The likeliest first."""
        assert self._copier
        more = b"".join(self._pieces[token] for token in guessed)
        recent = bytes(self._text[-_LENGTHS[0] :]) + more
        repeated = self._repeated(tokens, recent)
        if recent.endswith(b'":'):  # the grammar knows of a space, which most tokenizers join to what follows
            if repeated and repeated.source > _LENGTHS[-1]:
                yield repeated._replace(source=_OPENING, chance=self._odds[_OPENING])
            yield from self._spelled(_OPENINGS, _OPENING, self._odds[_OPENING])
        if ahead and (token := ahead.expected()) is not None:
            yield _Candidate(token, _FROM_GRAMMAR, self._odds[_FROM_GRAMMAR])
        if hunch := self._copier.hunch(more):
            yield from self._spelled(hunch.texts, _COPY, hunch.chance)
        if repeated:
            yield repeated

    def _spelled(self, texts: tuple[bytes, ...], source: int, chance: float) -> Iterator[_Candidate]:
        for text in texts:
            token = self._vocabulary.ordinary_ids.get(text)
            for first in self._vocabulary.spell(text)[:1] if token is None else [token]:
                yield _Candidate(first, source, chance)

    def _repeated(self, tokens: list[int], recent: bytes) -> _Candidate | None:
        """By bytes, since a copied word loses its leading space, and with it its token, after a quote."""
        for length in _LENGTHS:
            ending = recent[-length:]
            found = self._text.rfind(ending, max(0, len(self._text) - _SEARCHED_BYTES), len(self._text) - 1)
            index = bisect_left(self._starts, found + len(ending))
            if found >= 0 and self._starts[index : index + 1] == [found + len(ending)]:
                return _Candidate(tokens[index], length, self._odds[length])
        return None
