"""Decides one sequence's next tokens. It shares no state with the engine, so a slow one can work on another thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ferrule.constraints.spec import ConstraintError
from ferrule.core.cursor import Cursor
from ferrule.core.errors import Refusal
from ferrule.core.output import Finish
from ferrule.core.request import Request
from ferrule.core.types import Floats, Mask
from ferrule.engine.sampler import Sampler
from ferrule.engine.speculation import Drafter, Guess, Pays
from ferrule.model.vocabulary import Vocabulary
from ferrule.runners.picking import Draw, Logits, Pick, Question

_MOST_REJECTIONS = 24
_SLOW_SECONDS = 0.02


class Move(NamedTuple):
    tokens: list[int]
    ending: Finish | None = None
    sampled: bool = True  # the first token is the model's pick; any others were not
    prob: float = 1.0  # of the first token, if the request asks for that


class _Foreseen(NamedTuple):
    grammar_mask: Mask | None  # if a lookahead has computed it
    draw: Draw


class Writer:
    def __init__(
        self, request: Request, choice: int, vocabulary: Vocabulary, kernel: str | None = None, on_device: bool = False
    ) -> None:
        """`on_device`, the masks wait for `questions`, so that they are computed while the device runs."""
        self.stopped_by_token = False
        self.mask: Mask | None = None  # for the next token
        self._rules, self._constraint, self._vocabulary = request.sampling, request.constraint, vocabulary
        self._sampler = Sampler(request, choice, vocabulary, kernel)
        self._cursor: Cursor | None = None
        self._written: list[int] = []
        self._on_device, self._mask_is_due = on_device, False
        self._foreseen: dict[tuple[int, ...], _Foreseen] = {}  # by the tokens written after the first `_asked_at`
        self._asked_at = 0
        self._seconds = request.constraint.seconds_to_start if request.constraint else 0

    @property
    def is_slow(self) -> bool:
        return self._seconds > _SLOW_SECONDS

    def begin(self) -> Move:
        with self._following():
            self._cursor = self._constraint.cursor(self._rules.max_tokens) if self._constraint else None
            return self._write(self._cursor.begin() if self._cursor else [], sampled=False)

    def choose(self, logits: Logits) -> Move:
        """Changes `logits`."""
        with self._following():
            return self._choose(logits)

    def guess(self, drafter: Drafter, tokens: list[int], pays: Pays) -> list[Guess]:
        """Each guess's mask holds all that the writer could pick there."""
        ahead = self._cursor.lookahead if self._cursor else None
        with self._following(lambda: time.thread_time() - drafter.model_seconds):
            mask = self._cursor.mask if self._cursor and not (ahead and self._on_device) else None
            guesses = drafter.propose(tokens, mask, ahead, pays, self._pick_guess)
            if ahead:
                ahead.retreat()
        return [each if each.mask is None else each._replace(mask=each.mask | self._stop_mask) for each in guesses]

    def _pick_guess(self, logits: Floats, mask: Mask | None, guessed: tuple[int, ...]) -> Pick:
        """With the noise that the real pick will have, so that sampled text can be guessed too."""
        return self._sampler.picker(logits, self._sampler.draw(self._written, guessed)._replace(reports_prob=True))(
            mask
        )

    def questions(self, guesses: list[Guess]) -> list[Question]:
        """What it will ask of the next row, and of the row after each guess."""
        with self._following():
            self._settle_mask()
            draw, ahead = self._sampler.draw(self._written), self._cursor.lookahead if self._cursor else None
            self._asked_at, self._foreseen = len(self._written), {(): _Foreseen(None, draw)}
            questions = [Question(self.mask, draw)]
            guessed: tuple[int, ...] = ()
            for guess in guesses:
                guessed += tuple(ahead.advance(guess.tokens[0]) if ahead else guess.tokens)
                mask, draw = ahead.mask() if ahead else None, self._sampler.draw(self._written, guessed)
                self._foreseen[guessed] = _Foreseen(mask, draw)
                questions.append(Question(None if mask is None else mask | self._stop_mask, draw))
            if ahead:
                ahead.retreat()
        return questions

    @cached_property
    def _stop_ids(self) -> frozenset[int]:
        return self._rules.stop_token_ids.union(() if self._rules.ignore_eos else self._vocabulary.eos_ids)

    @cached_property
    def _stop_mask(self) -> Mask:
        return self._vocabulary.mask_of(self._stop_ids)

    @contextmanager
    def _following(self, clock: Callable[[], float] = time.thread_time) -> Iterator[None]:
        started = clock()
        try:
            yield
        except ConstraintError as error:
            assert self._constraint
            raise Refusal(self._constraint.param, f"could not be followed further: {error}") from None
        if self._constraint:
            self._seconds = max(clock() - started, self._seconds * 0.8)

    def _choose(self, logits: Logits) -> Move:
        self._settle_mask()
        cursor, mask, pick = self._cursor, self.mask, self._picker(logits)
        for rejections in range(_MOST_REJECTIONS):
            token, prob = pick(mask)
            if token is None:
                if not rejections:
                    raise self._nothing_to_pick()
                break
            if token in self._stop_ids and self._may_stop():
                self.stopped_by_token = True
                finish = Finish("stop", eos=token) if token in self._vocabulary.eos_ids else Finish("stop", token)
                return Move([token], finish, prob=prob)
            if (tokens := cursor.advance(token) if cursor else [token]) is not None:
                is_pick = tokens[:1] == [token]
                return self._write(tokens, is_pick)._replace(prob=prob if is_pick else 1.0)
            mask = self._sampler.without(mask, [token])
        assert cursor
        return self._write(cursor.insist(), sampled=False)

    def _picker(self, logits: Logits) -> Callable[[Mask | None], Pick]:
        if isinstance(logits, np.ndarray):
            return self._sampler.picker(logits, self._sampler.draw(self._written))
        foreseen = self._foreseen_here()
        return partial(logits.pick, foreseen.draw if foreseen else self._sampler.draw(self._written))

    def _foreseen_here(self) -> _Foreseen | None:
        return self._foreseen.get(tuple(self._written[self._asked_at :])) if self._foreseen else None

    def _may_stop(self) -> bool:
        return len(self._written) >= self._rules.min_tokens and (self._cursor is None or self._cursor.complete)

    def _write(self, tokens: list[int], sampled: bool) -> Move:
        for token in tokens:
            if field := self._sampler.objection(token, self._written):
                raise Refusal(field, "forbids a token that the constraint requires")
            self._written.append(token)
        is_full = len(self._written) >= self._rules.max_tokens
        ending = self._cursor.ending if self._cursor else Finish("length") if is_full else None
        self.mask, self._mask_is_due = None, not ending
        if not self._on_device or self.is_slow:
            self._settle_mask()
        return Move(tokens, ending, sampled)

    def _settle_mask(self) -> None:
        if self._mask_is_due:
            self.mask, self._mask_is_due = self._sampler.restrict(self._stopping_mask(), self._written), False

    def _stopping_mask(self) -> Mask | None:
        """The grammar's mask, with stop tokens allowed just where the answer may end."""
        foreseen = self._foreseen_here()
        mask = foreseen.grammar_mask if foreseen else None
        if mask is None and self._cursor:
            mask = self._cursor.mask
        if mask is None:
            return None if self._may_stop() else ~self._stop_mask
        return mask | self._stop_mask if self._may_stop() else mask

    def _nothing_to_pick(self) -> Exception:
        rules = self._rules
        if rules.allowed_token_ids is not None or rules.bad_words:
            field = "bad_words" if rules.allowed_token_ids is None else "allowed_token_ids"
            return Refusal(field, f"leaves no token that may come at position {len(self._written)} of the answer")
        if self._constraint:
            return Refusal(self._constraint.param, "no token of this model can continue the answer")
        return FloatingPointError("the model's logits are not finite")
