"""The one way from a text to its record, whichever door it came by and whichever backend runs the model."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field, JsonValue

from ferrule.core.errors import FerruleError, InvalidAnswer, Refusal, StartupError, Unavailable, brief
from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import Context, predict
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.components.labels import LabelNames, Labels
from ferrule.extraction.components.passages import Passages
from ferrule.extraction.components.tagger import Tagger
from ferrule.extraction.components.tuned_encoder import TunedEncoder
from ferrule.extraction.document import Document
from ferrule.extraction.evaluation.precision.check import Check
from ferrule.extraction.evaluation.precision.sampling import Split
from ferrule.extraction.evidence import evidence_of
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.outcome import Failure, Outcome, Reply
from ferrule.extraction.record import Path, Record
from ferrule.extraction.task import Task
from ferrule.readers.documents.content import Content
from ferrule.values.fields import Parsed

AnyComponent = Annotated[
    Generator | LabelNames | Labels | Passages | Tagger | TunedEncoder, Field(discriminator="kind")
]


class Fitted(BaseModel, frozen=True):
    """All that was learnt."""

    components: Sequence[AnyComponent]
    calibration: Calibration | None = None
    check: Check | None = None

    @property
    def generator(self) -> Generator | None:
        return next((each for each in self.components if isinstance(each, Generator)), None)

    @property
    def tuned_encoder(self) -> TunedEncoder | None:
        return next((each for each in self.components if isinstance(each, TunedEncoder)), None)

    @property
    def trained(self) -> list[Labels | Tagger]:
        return [each for each in self.components if isinstance(each, Labels | Tagger)]

    @property
    def encoders(self) -> list[str]:
        return list(dict.fromkeys(each.encoder for each in self.trained))


@dataclass(frozen=True)
class Pipeline:
    task: Task
    backend: Backend
    encoders: Encoders
    fitted: Fitted
    has_details: bool = False

    async def checked(self, split: Split) -> Pipeline:
        """With the bound that the examples which were kept aside give, if a precision is wanted."""
        check = await split.check(replace(self, has_details=True).extract)
        return replace(self, fitted=self.fitted.model_copy(update={"check": check}))

    async def extract(self, text: object) -> Outcome:
        """Raises only what would fail the other texts too."""
        pictures = text.pictures if isinstance(text, Content) else ()
        text = text.text if isinstance(text, Content) else text
        if pictures and self.fitted.check:
            raise StartupError("A precision is checked on texts alone; leave out either it or --show-pages.")
        if not isinstance(text, str) or not text.strip():
            return Outcome(error="the text is empty" if isinstance(text, str) else f"it is not text: {brief(text)}")
        try:
            return await self.record_of(text, pictures)
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            return Outcome(error=str(error))

    async def record_of(self, text: str, pictures: Sequence[bytes] = ()) -> Outcome:
        """Raises whatever goes wrong, but for a validator's verdict."""
        schema = self.task.record
        context = Context(schema, self.backend, self.encoders, self.has_details)
        record = await predict(self.fitted.components, Document(text, pictures=pictures), context)
        if missing := [name for name in schema.fields if name not in record.members]:
            raise Refusal(None, f"{missing[0]} is required, and no quote was found for it")
        parsed = (
            await asyncio.to_thread(schema.parsing.parsed, record.data, text)
            if schema.parsing
            else Parsed(record.data, {})
        )
        replies, answer = context.replies, json.dumps(parsed.data)
        is_as_written = len(replies) == 1 and json.loads(replies[0].text) == parsed.data
        # The backend has checked only what the model wrote, against what it was asked.
        if (schema.parsing or not is_as_written) and (fault := schema.fault(parsed.data, None)):
            raise InvalidAnswer("the schema", fault)
        reply = _in_all(replies, parsed.data)
        if isinstance(value := self.task.parse(replies[0].text if is_as_written else answer), Failure):
            return Outcome(error=value.reason, reply=reply)
        doubts = [_doubt(path, own) for path, own in record.values() if own.rivals]
        evidence = None
        if self.has_details and not math.isnan(record.score):
            evidence = evidence_of(schema, self.fitted.calibration, text, record, parsed, len(replies) > 1)
        return Outcome(value=value, data=parsed.data, reply=reply, warnings=parsed.warnings + doubts, evidence=evidence)


def _doubt(path: Path, value: Record) -> str:
    name = "/".join(map(str, path)) or "the answer"
    return f"{name} needs review: another part of the text gave {brief(value.rivals[0])}"


def _in_all(replies: Sequence[Reply], data: JsonValue) -> Reply | None:
    if len(replies) < 2:
        return replies[0] if replies else None
    return Reply(
        text=json.dumps(data, ensure_ascii=False),
        prompt_tokens=sum(each.prompt_tokens or 0 for each in replies) or None,
        completion_tokens=sum(each.completion_tokens or 0 for each in replies) or None,
    )
