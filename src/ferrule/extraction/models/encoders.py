"""The encoders that extraction may use. Each is loaded only when a component needs it."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from ferrule.core.errors import Refusal
from ferrule.core.settings import DEFAULT_ENCODER, ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from ferrule.extraction.models.encoder import Encoder, Machine
from ferrule.serving.service import Service

_ENGLISH = 0.5  # the least familiarity of an English text
_SAMPLED_TEXTS = 200


class Encoders:
    def __init__(self, choice: str | None, machine: Machine | None = None, service: Service | None = None) -> None:
        """`choice` is the one model to use, "auto" to choose by the text, or None or "none" to use none.

        `service` is the caller's own, in case it runs one of them.
        """
        self.choice, self._machine = None if choice == "none" else choice, machine
        self._service = service
        self._opened: dict[str, Encoder] = {}

    def __bool__(self) -> bool:
        return self.choice is not None

    def named(self, model: str) -> Encoder:
        """The user's choice stands in for it, since that may be a copy."""
        if self.choice is None:
            raise Refusal("encoder", f"is needed, since the extractor was fitted with {model}")
        return self._open(model if self.choice == DEFAULT_ENCODER else self.choice, "embed")

    def tuned(self, checkpoint: str) -> Encoder:
        return self._open(checkpoint, "token_classify")

    def release(self, model: str) -> None:
        if encoder := self._opened.pop(model, None):
            encoder.close()

    async def reader_of(self, text: str) -> Encoder:
        return (await self.candidates([text]))[0]

    async def candidates(self, texts: Sequence[str]) -> list[Encoder]:
        """Those worth trying on such texts, the likeliest to read them first."""
        english = self.named(ENGLISH_ENCODER)
        if self.choice != DEFAULT_ENCODER:
            return [english]
        familiarity = median([await english.familiarity(text) for text in texts[:_SAMPLED_TEXTS]])
        return [english] if familiarity >= _ENGLISH else [self.named(MULTILINGUAL_ENCODER), english]

    def close(self) -> None:
        for encoder in self._opened.values():
            encoder.close()

    def _open(self, model: str, task: str) -> Encoder:
        service = self._service if self._service and self._service.settings.model == model else None
        return self._opened.get(model) or self._opened.setdefault(model, Encoder(model, self._machine, task, service))
