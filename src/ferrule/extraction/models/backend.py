"""What the pipeline needs of whatever runs the model."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ferrule.admission.chat import Message, Part
from ferrule.core.types import Json
from ferrule.extraction.outcome import Reply

# A model's own penalty would act on the very tokens that it copies. With a seed, a prompt is the same on any day.
PLAIN_SAMPLING = {"repetition_penalty": 1.0, "seed": 0}


def thinking_options(thinking: bool | None) -> Json:
    """The request field that turns a model's thought on or off. None leaves it to the model."""
    return {} if thinking is None else {"chat_template_kwargs": {"enable_thinking": thinking}}


@dataclass(frozen=True, kw_only=True)
class Question:
    messages: list[Message]  # the last is the text, which alone may be quoted
    schema: Json
    may_think: bool = True
    wants_probs: bool = False
    pictures: Sequence[bytes] = ()  # as JPEG

    @property
    def with_pictures(self) -> list[Message]:
        """The messages, with the pictures before the text."""
        urls = (f"data:image/jpeg;base64,{base64.b64encode(each).decode()}" for each in self.pictures)
        parts: list[Part] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        last: Message = {"role": "user", "content": [*parts, {"type": "text", "text": self.text}]}
        return [*self.messages[:-1], last] if parts else self.messages

    @property
    def text(self) -> str:
        return str(self.messages[-1]["content"])

    @property
    def options(self) -> Json:
        """Ferrule's own request fields."""
        thought = thinking_options(None if self.may_think else False)
        return {"quote_from": "last", "return_token_probs": self.wants_probs} | thought


class Backend(Protocol):
    """`Unavailable` and `StartupError` concern every text, and any other `FerruleError` only one."""

    @property
    def context_length(self) -> int: ...

    @property
    def is_ferrule(self) -> bool:
        """Whether it follows a question's options. This is known once a schema has been vetted."""

    async def vet(self, schema: Json) -> None:
        """Raises what would be wrong for every text."""

    async def answer(self, question: Question) -> Reply: ...

    async def decide(self, text: str, question: Json) -> list[float]:
        """Each option's probability, for a choice in the shape of /v1/systemone. Only Ferrule is asked."""
