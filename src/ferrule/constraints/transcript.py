"""A transcript's form: its language if that is still open, and then no token that is not speech."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.constraints.steering import Steering
from ferrule.core.cursor import PreludeCursor
from ferrule.core.output import Finish
from ferrule.model.abilities import SpeechInput
from ferrule.model.vocabulary import Vocabulary


@dataclass(frozen=True)
class Transcript:
    speech: SpeechInput
    names_language: bool
    answer: Steering | None
    vocabulary: Vocabulary

    @property
    def param(self) -> str:
        return self.answer.param if self.answer else "language"

    @property
    def seconds_to_start(self) -> float:
        return self.answer.seconds_to_start if self.answer else 0

    @property
    def least_tokens(self) -> int:
        opening = (1 + len(self.speech.after_language)) * self.names_language
        return opening + max(1, self.answer.least_tokens if self.answer else 0)

    def cursor(self, room: int) -> TranscriptCursor:
        return TranscriptCursor(self, room)

    def checker(self) -> Callable[[str], bool]:
        return self.answer.checker() if self.answer else lambda text: True


class TranscriptCursor(PreludeCursor):
    def __init__(self, transcript: Transcript, room: int) -> None:
        super().__init__(transcript.vocabulary.mask_of(transcript.speech.languages.values()))
        self._transcript, self._room = transcript, room
        self._speech = ~transcript.vocabulary.mask_of(transcript.speech.suppressed)
        self._is_open = False

    def begin(self) -> list[int]:
        return [] if self._transcript.names_language else self._open([])

    def advance(self, token: int) -> list[int] | None:
        if not self._is_open:
            return self._open([token, *self._transcript.speech.after_language])
        if self._answer:
            return self._follow(self._answer.advance(token))
        self._room -= 1
        self.mask, self.complete, self.ending = self._speech, True, None if self._room else Finish("length")
        return [token]

    def insist(self) -> list[int]:
        assert self._answer, "free speech rejects no token"
        return self._follow(self._answer.insist()) or []

    def _open(self, tokens: list[int]) -> list[int]:
        transcript = self._transcript
        self._is_open, self._room = True, self._room - len(tokens)
        if transcript.answer:
            return tokens + self._hand_over(transcript.answer.cursor(self._room))
        self.mask = self._speech & ~transcript.vocabulary.mask_of(transcript.speech.suppressed_at_first)
        return tokens
