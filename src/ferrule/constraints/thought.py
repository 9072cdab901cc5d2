"""Lets a reasoning model think freely, within a budget, before its constraint starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.constraints.steering import Steering, out_of_room
from ferrule.core.cursor import PreludeCursor
from ferrule.core.errors import Refusal
from ferrule.core.output import Finish
from ferrule.model.formats import AFTER_THOUGHT, ThoughtFormat
from ferrule.model.vocabulary import Vocabulary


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
        return self.vocabulary.spell_with_specials(self.marks.end + AFTER_THOUGHT)

    @property
    def least_tokens(self) -> int:
        return len(self.opening) + len(self.closing) + (max(1, self.answer.least_tokens) if self.answer else 0)

    def cursor(self, room: int) -> ThoughtCursor:
        return ThoughtCursor(self, room)

    def checker(self) -> Callable[[str], bool]:
        accepts_answer = self.answer.checker() if self.answer else None

        def accepts(text: str) -> bool:
            _, ended, answer = text.partition(self.marks.end + AFTER_THOUGHT)
            return accepts_answer is None or (bool(ended) and accepts_answer(answer))

        return accepts


class ThoughtCursor(PreludeCursor):
    def __init__(self, thought: Thought, room: int) -> None:
        vocabulary = thought.vocabulary
        super().__init__(~vocabulary.mask_of(vocabulary.special_ids.difference(thought.closing)))
        self._thought, self._room = thought, room
        self._spare = room - thought.least_tokens
        self._allowance = self._spare if thought.budget is None else min(self._spare, thought.budget)
        self._recent = b""
        self._thinking = True

    def begin(self) -> list[int]:
        self._room -= len(self._thought.opening)
        return self._thought.opening + ([] if self._allowance else self._end_thought(self._thought.closing))

    def advance(self, token: int) -> list[int] | None:
        if self._answer:
            return self._follow(self._answer.advance(token))
        if not self._thinking:
            return self._write_freely([token])
        thought, mark = self._thought, self._thought.marks.end.encode()
        recent = self._recent + thought.vocabulary.pieces[token]
        if mark in recent:
            # The token may run past the mark, so write just what is missing of it.
            missing = recent[len(self._recent) : recent.index(mark) + len(mark)].decode(errors="ignore")
            tokens = thought.vocabulary.spell_with_specials(missing + AFTER_THOUGHT)
            return self._end_thought(tokens if len(tokens) <= len(thought.closing) + self._spare else thought.closing)
        self._recent = recent[-len(mark) :]
        self._room, self._spare, self._allowance = self._room - 1, self._spare - 1, self._allowance - 1
        if self._allowance:
            return [token]
        if not self._spare and thought.answer and not thought.answer.may_close:
            raise out_of_room('on_length is "error"')
        return [token, *self._end_thought(thought.closing)]

    def insist(self) -> list[int]:
        if not self._answer:
            raise Refusal(self._thought.param, "no token of this model can continue the answer")
        return self._follow(self._answer.insist()) or []

    def _end_thought(self, closing: list[int]) -> list[int]:
        self._thinking = False
        if not self._thought.answer:
            return self._write_freely(closing)
        return closing + self._hand_over(self._thought.answer.cursor(self._room - len(closing)))

    def _write_freely(self, tokens: list[int]) -> list[int]:
        self._room -= len(tokens)
        self.mask, self.complete, self.ending = None, True, None if self._room else Finish("length")
        return tokens
