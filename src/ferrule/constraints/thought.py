"""Lets a reasoning model think freely, within a budget, before its constraint starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.constraints.steering import Steering
from ferrule.core.cursor import Cursor, Lookahead, PreludeCursor
from ferrule.core.errors import Refusal
from ferrule.core.output import Finish
from ferrule.core.types import Mask
from ferrule.model.formats.thoughts import ThoughtFormat
from ferrule.model.vocabulary import Vocabulary

_MOST_RESERVED = 2048  # tokens that a thought without a budget leaves for the answer


@dataclass(frozen=True)
class Thought:
    marks: ThoughtFormat
    opened_by_prompt: bool
    budget: int | None
    answer: Steering | None
    vocabulary: Vocabulary

    @property
    def param(self) -> str:
        return self.answer.param if self.answer else "thinking_token_budget"

    @property
    def seconds_to_start(self) -> float:
        return 0

    @property
    def opening(self) -> list[int]:
        return [] if self.opened_by_prompt else self.vocabulary.spell_with_specials(self.marks.start)

    @property
    def closing(self) -> list[int]:
        return self.vocabulary.spell_with_specials(self.marks.end + self.marks.gap)

    @property
    def least_tokens(self) -> int:
        return len(self.opening) + len(self.closing) + (max(1, self.answer.least_tokens) if self.answer else 0)

    def cursor(self, room: int) -> ThoughtCursor:
        return ThoughtCursor(self, room)

    def answer_cursor(self, room: int) -> Cursor:
        return self.answer.cursor(room) if self.answer else _FreeCursor(room)

    def checker(self) -> Callable[[str], bool]:
        accepts_answer = self.answer.checker() if self.answer else None

        def accepts(text: str) -> bool:
            _, ended, answer = text.partition(self.marks.end + self.marks.gap)
            return accepts_answer is None or (bool(ended) and accepts_answer(answer))

        return accepts


class ThoughtCursor(PreludeCursor):
    def __init__(self, thought: Thought, room: int) -> None:
        vocabulary = thought.vocabulary
        super().__init__(~vocabulary.mask_of(vocabulary.special_ids.difference(thought.closing)))
        self._thought, self._room = thought, room
        self._spare = room - thought.least_tokens
        if thought.budget is not None and (thought.budget < self._spare or not thought.answer):
            self._allowance = min(thought.budget, self._spare)
        else:
            self._allowance = self._spare - min(self._spare // 3, _MOST_RESERVED)
        self._recent = b""

    def begin(self) -> list[int]:
        self._room -= len(self._thought.opening)
        return self._thought.opening + ([] if self._allowance else self._end_thought(self._thought.closing))

    def advance(self, token: int) -> list[int] | None:
        if self._answer:
            return self._follow(self._answer.advance(token))
        thought, mark = self._thought, self._thought.marks.end.encode()
        recent = self._recent + thought.vocabulary.pieces[token]
        if mark in recent:
            # The token may run past the mark, so write just what is missing of it.
            missing = recent[len(self._recent) : recent.index(mark) + len(mark)].decode(errors="ignore")
            tokens = thought.vocabulary.spell_with_specials(missing + thought.marks.gap)
            return self._end_thought(tokens if len(tokens) <= len(thought.closing) + self._spare else thought.closing)
        self._recent = recent[-len(mark) :]
        self._room, self._spare, self._allowance = self._room - 1, self._spare - 1, self._allowance - 1
        if self._allowance:
            return [token]
        return [token, *self._end_thought(thought.closing)]

    def insist(self) -> list[int]:
        if not self._answer:
            raise Refusal(self._thought.param, "no token of this model can continue the answer")
        return self._follow(self._answer.insist()) or []

    def _end_thought(self, closing: list[int]) -> list[int]:
        return closing + self._hand_over(self._thought.answer_cursor(self._room - len(closing)))


@dataclass(frozen=True)
class OptionalThought:
    """It happens only if the model begins it. The answer must be one that can begin with free text."""

    thought: Thought

    @property
    def param(self) -> str:
        return self.thought.param

    @property
    def seconds_to_start(self) -> float:
        return self.thought.answer.seconds_to_start if self.thought.answer else 0

    @property
    def least_tokens(self) -> int:
        return self.thought.answer.least_tokens if self.thought.answer else 0

    def cursor(self, room: int) -> OptionalThoughtCursor:
        return OptionalThoughtCursor(self.thought, room)

    def checker(self) -> Callable[[str], bool]:
        after_thought, answer = self.thought.checker(), self.thought.answer
        alone = answer.checker() if answer else after_thought
        return lambda text: (after_thought if text.startswith(self.thought.marks.start) else alone)(text)


def optional_thought(thought: Thought) -> OptionalThought | Steering | None:
    """Only a token that is a mark by itself tells that a thought begins: `<` may begin anything."""
    first = thought.vocabulary.pieces[thought.opening[0]]
    return OptionalThought(thought) if first.endswith((b">", b"]")) else thought.answer


class OptionalThoughtCursor(PreludeCursor):
    def __init__(self, thought: Thought, room: int) -> None:
        super().__init__(thought.vocabulary.not_eos)
        self._thought, self._room = thought, room
        self._is_first = True

    @property
    def lookahead(self) -> Lookahead | None:
        return None if self._is_first else super().lookahead

    def begin(self) -> list[int]:
        tokens = self._hand_over(self._thought.answer_cursor(self._room))
        self._is_first = not tokens and self._room >= self._thought.least_tokens
        if self._is_first and self.mask is not None:
            self.mask = self.mask | self._thought.vocabulary.mask_of(self._thought.opening[:1])
        return tokens

    def advance(self, token: int) -> list[int] | None:
        assert self._answer
        if self._is_first and token == self._thought.opening[0]:
            self._is_first = False
            return self._hand_over(self._thought.cursor(self._room))
        if (tokens := self._answer.advance(token)) is None:
            return None
        self._is_first = False
        return self._follow(tokens)

    def insist(self) -> list[int]:
        assert self._answer
        self._is_first = False
        return self._follow(self._answer.insist()) or []


class _FreeCursor:
    """An answer without a constraint."""

    mask: Mask | None = None
    complete = True
    lookahead = None

    def __init__(self, room: int) -> None:
        self._room = room
        self.ending: Finish | None = None

    def begin(self) -> list[int]:
        self.ending = None if self._room else Finish("length")
        return []

    def advance(self, token: int) -> list[int]:
        self._room -= 1
        return [token, *self.begin()]

    def insist(self) -> list[int]:
        raise AssertionError("free text rejects no token")
