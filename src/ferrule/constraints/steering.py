"""A compiled constraint as one request uses it, and the cursors that keep an answer inside it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ferrule.constraints import backends
from ferrule.constraints.backends.guidance import GuidanceMatcher
from ferrule.constraints.closing.planner import Plan, advance, make_plan
from ferrule.constraints.closing.tracker import Tracker
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.outline import Text
from ferrule.constraints.schema.numbers import runs_on
from ferrule.core.errors import Refusal
from ferrule.core.output import Finish
from ferrule.core.types import Mask
from ferrule.model.vocabulary import Vocabulary

_NUMBER_BYTES = b"0123456789.eE+-"
_RECENT_TOKENS, _LEAST_LOOP, _TURNS = 256, 48, 4


@dataclass(frozen=True)
class Steering:
    compiled: Compiled
    vocabulary: Vocabulary
    param: str
    may_close: bool  # otherwise running out of room is an error
    room_advice: str = "raise it"

    @property
    def seconds_to_start(self) -> float:
        return self.compiled.seconds_to_start

    @property
    def least_tokens(self) -> int:
        return len(self.compiled.shortest.tokens) if self.compiled.shortest else 0

    def cursor(self, room: int) -> MaskCursor:
        return (ClosingCursor if self.compiled.start else MaskCursor)(self, room)

    def checker(self) -> Callable[[str], bool]:
        compiled, vocabulary = self.compiled, self.vocabulary
        read, tracker = "", compiled.start

        def accepts(text: str) -> bool:
            nonlocal read, tracker
            if not (tracker and text.startswith(read)):
                read, tracker = "", compiled.start
            new = text[len(read) :]
            tokens = (
                vocabulary.spell_with_specials(new) if compiled.spec.kind == "tags" else vocabulary.spell(new.encode())
            )
            if tracker is None:
                return backends.accepts(compiled.new_matcher(), tokens, vocabulary)
            read, tracker = text, advance(tracker, tokens, vocabulary)
            return tracker.complete

        return accepts


def out_of_room(advice: str, obstacle: str = "") -> Refusal:
    """`obstacle` is why the answer was not closed, if that was asked for."""
    why = f", and {obstacle}" if obstacle else ""
    return Refusal("max_tokens", f"was reached before the answer was complete{why}; {advice}")


class _Lookahead:
    def __init__(self, matcher: GuidanceMatcher, vocabulary: Vocabulary) -> None:
        self._matcher, self._vocabulary, self._ahead = matcher, vocabulary, 0

    def expected(self) -> int | None:
        certain = self._matcher.forced_bytes()
        return next(iter(self._vocabulary.spell(certain)), None) if certain else None

    def allows(self, token: int) -> bool:
        return token not in self._vocabulary.eos_ids and self._matcher.allows([token])

    def advance(self, token: int) -> list[int]:
        self._matcher.consume(token)
        tokens = [token, *self._matcher.consume_forced()]
        self._ahead += len(tokens)
        return tokens

    def mask(self) -> Mask:
        return _without_eos(self._matcher.mask(), self._vocabulary)

    def retreat(self) -> None:
        if self._ahead:
            self._matcher.undo(self._ahead)


def _without_eos(bits: bytes, vocabulary: Vocabulary) -> Mask:
    return np.frombuffer(bits, np.uint32, len(vocabulary.not_eos)) & vocabulary.not_eos


class MaskCursor:
    """Follows any backend's masks. It cannot close an answer."""

    def __init__(self, steering: Steering, room: int) -> None:
        self._bits: bytes | None = None
        self.complete = False
        self.ending: Finish | None = None
        self._steering, self._vocabulary, self._room = steering, steering.vocabulary, room
        self._matcher = steering.compiled.new_matcher()
        self._recent = deque[int](maxlen=_RECENT_TOKENS)

    @property
    def mask(self) -> Mask:
        """Computed when it is first read, which may be while a device runs the next step."""
        return _without_eos(self._allowed(), self._vocabulary)

    @property
    def lookahead(self) -> _Lookahead | None:
        return _Lookahead(self._matcher, self._vocabulary) if isinstance(self._matcher, GuidanceMatcher) else None

    def begin(self) -> list[int]:
        return self._keep(self._forced())

    def advance(self, token: int) -> list[int] | None:
        self._matcher.consume(token)
        return self._keep([token, *self._forced()])

    def insist(self) -> list[int]:
        raise Refusal(self._steering.param, "no token of this model can continue the answer")

    def _forced(self) -> list[int]:
        return self._matcher.consume_forced() if isinstance(self._matcher, GuidanceMatcher) else []

    def _keep(self, tokens: list[int]) -> list[int]:
        room, self._room = self._room, self._room - len(tokens)
        self._bits = None
        self._recent += tokens
        self.complete = self._may_end()
        if self._room >= 0 and self.complete and not self.mask.any():
            self.ending = Finish("stop")
        elif self._room <= 0:
            self.ending = self._cut()
        return tokens[:room]

    def _allowed(self) -> bytes:
        self._bits = self._bits or self._matcher.mask()
        return self._bits

    def _may_end(self) -> bool:
        return backends.allows(self._allowed(), self._vocabulary.eos_ids[0])

    def _room_advice(self) -> str:
        recent = list(self._recent)
        tails = (
            (period, recent[-max(_TURNS * period, _LEAST_LOOP) :]) for period in range(1, len(recent) // _TURNS + 1)
        )
        if len(recent) >= _LEAST_LOOP and any(tail[period:] == tail[:-period] for period, tail in tails):
            return f"the model was repeating itself, so give examples or maxItems, or else {self._steering.room_advice}"
        return self._steering.room_advice

    def _cut(self) -> Finish:
        compiled, advice = self._steering.compiled, self._room_advice()
        if not self._steering.may_close:
            raise out_of_room(advice)
        if compiled.spec.kind in ("grammar", "tags"):
            return Finish("length")
        if not self.complete:
            raise out_of_room(advice, f"the {compiled.translation.backend} backend cannot close an answer")
        return Finish("length", filled=("",))


class ClosingCursor(MaskCursor):
    """Always holds a plan that ends the answer, and keeps a token only if a plan after it exists and fits."""

    _matcher: GuidanceMatcher

    def __init__(self, steering: Steering, room: int) -> None:
        super().__init__(steering, room)
        assert steering.compiled.start and steering.compiled.shortest
        self._tracker: Tracker = steering.compiled.start
        self._plan: Plan = steering.compiled.shortest

    def begin(self) -> list[int]:
        tokens = self._try(self._forced())
        return self._keep([]) if tokens is None else tokens

    def advance(self, token: int) -> list[int] | None:
        self._matcher.consume(token)
        return self._try([token, *self._forced()])

    def insist(self) -> list[int]:
        if not self._plan.tokens:
            self.ending = Finish("stop")
            return []
        tokens = self.advance(self._plan.tokens[0])
        return self._close() if tokens is None else tokens

    def _try(self, tokens: list[int]) -> list[int] | None:
        """The matcher has consumed these already."""
        tracker = advance(self._tracker, tokens, self._vocabulary)
        plan = make_plan(tracker, self._vocabulary, self._matcher.allows)
        if plan is None:
            self._matcher.undo(len(tokens))
            if runs_on(tracker.number):
                return self._cut_number("a number that runs on; give that field bounds")
            if self._owes_exponent(tokens):
                return self._cut_number(f"{self._tracker.number}, which is out of bounds; describe that field's range")
            return None
        if len(tokens) + len(plan.tokens) * self._steering.may_close > self._room:
            return self._close()
        self._tracker, self._plan = tracker, plan
        return self._keep(tokens)

    def _owes_exponent(self, refused: list[int]) -> bool:
        """Under a maximum of 1, `8` is let through for the sake of `8e-5`. A model may mean to stop there."""
        pieces = self._vocabulary.pieces
        if not (refused and self._tracker.number) or pieces[refused[0]][:1] in _NUMBER_BYTES:
            return False
        rest = list(takewhile(lambda token: not pieces[token].strip(_NUMBER_BYTES), self._plan.tokens))
        return any(b"e" in pieces[token] for token in rest) and self._matcher.allows([*rest, refused[0]])

    def _cut_number(self, fault: str) -> list[int]:
        """To end only the number would pass it off as what the model meant."""
        if not self._steering.may_close:
            raise Refusal(self._steering.param, f"the model wrote {fault}")
        return self._close()

    def _close(self) -> list[int]:
        self.ending = self._cut()
        return self._plan.tokens

    def _may_end(self) -> bool:
        return not self._plan.tokens

    def _cut(self) -> Finish:
        if self._plan.prose and not self._plan.tokens:
            return Finish("length")
        if not self._steering.may_close:
            raise out_of_room(self._room_advice())
        return Finish(
            "length",
            filled=("",) if isinstance(self._steering.compiled.translation.outline, Text) else self._plan.filled,
        )
