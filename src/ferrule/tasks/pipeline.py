"""The one way from a text to its record, whichever backend runs the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel, JsonValue

from ferrule.core.errors import FerruleError, StartupError, Unavailable, brief
from ferrule.tasks.extraction import Failure, Task


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A whole answer that satisfies the schema, and what the backend knows of how it came about."""

    text: str
    prompt_tokens: int | None  # a server need not count them
    completion_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class Record:
    """What came of one text."""

    value: BaseModel | JsonValue = None  # None is a value too, where the schema allows null
    error: str | None = None
    reply: Reply | None = None  # the evidence; it is kept when a validator rejects the answer

    def result(self) -> BaseModel | JsonValue | Failure:
        """As `LLM.extract` returns it."""
        if self.error is None:
            return self.value
        return Failure(reason=self.error, answer=self.reply.text if self.reply else None)


class Backend(Protocol):
    """Runs the model. `Unavailable` and `StartupError` concern every text, and any other `FerruleError` only one."""

    async def vet(self, task: Task) -> None:
        """Raises what would be wrong for every text."""

    async def answer(self, task: Task, text: str) -> Reply: ...


class Pipeline:
    def __init__(self, task: Task, backend: Backend) -> None:
        self._task, self._backend = task, backend

    async def vet(self) -> None:
        await self._backend.vet(self._task)

    async def extract(self, text: object) -> Record:
        """Raises only what would fail the other texts too."""
        if not isinstance(text, str) or not text.strip():
            return Record(error="the text is empty" if isinstance(text, str) else f"it is not text: {brief(text)}")
        try:
            reply = await self._backend.answer(self._task, text)
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            return Record(error=str(error))
        value = self._task.parse(reply.text)
        return (
            Record(error=value.reason, reply=reply) if isinstance(value, Failure) else Record(value=value, reply=reply)
        )
