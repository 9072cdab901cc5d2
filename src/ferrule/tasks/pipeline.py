"""The one way from a text to its record, whichever backend runs the model."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pydantic import BaseModel, JsonValue

from ferrule.core.errors import FerruleError, InvalidAnswer, StartupError, Unavailable, brief
from ferrule.core.types import Json
from ferrule.tasks.backend import Backend, Question, Reply
from ferrule.tasks.calibration import Calibration
from ferrule.tasks.evidence import Certainty, Evidence, FieldEvidence, Span, SpanFinder, certainty_of
from ferrule.tasks.extraction import Failure, Task
from ferrule.tasks.long_texts import read_parts
from ferrule.tasks.merging import PartRecord, merge
from ferrule.tasks.method import Method
from ferrule.tasks.repeats import without_repeats
from ferrule.tasks.splitting import is_about_length
from ferrule.values.fields import Parsed


@dataclass(frozen=True, kw_only=True)
class Record:
    """What came of one text."""

    value: BaseModel | JsonValue = None  # None is a value too, where the schema allows null
    data: JsonValue = None  # the same as plain data, before any validator
    error: str | None = None
    reply: Reply | None = None  # it is kept when a validator rejects the answer
    warnings: Sequence[str] = ()  # each names a field that is left empty, and the cause
    evidence: Evidence | None = None  # if it was asked for, and the backend gives token probabilities

    def result(self) -> BaseModel | JsonValue | Failure:
        """As `LLM.extract` returns it."""
        if self.error is None:
            return self.value
        return Failure(reason=self.error, answer=self.reply.text if self.reply else None)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the model and the heads have made of a text."""

    data: JsonValue  # with quotes for its dates and amounts
    reply: Reply | None  # None if embeddings settled every field
    certainty: Certainty | None
    spans: Mapping[str, tuple[Span, ...]] | None = None  # by field, if the text was read in parts


class Pipeline:
    def __init__(self, task: Task, backend: Backend, method: Method | None = None, has_details: bool = False) -> None:
        self.task, self.method = task, method or Method(system=task.system)
        self._backend, self._has_details = backend, has_details

    def question(self, text: str) -> Question:
        return Question(
            messages=self.method.messages(text),
            schema=self._asked_schema,
            null_bias=self.method.null_bias,
            may_think=self.method.may_think,
            wants_probs=self._has_details or self.method.drops_repeats,
        )

    async def extract(self, text: object) -> Record:
        """Raises only what would fail the other texts too."""
        if not isinstance(text, str) or not text.strip():
            return Record(error="the text is empty" if isinstance(text, str) else f"it is not text: {brief(text)}")
        try:
            return await self.record_of(text)
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            return Record(error=str(error))

    async def record_of(self, text: str) -> Record:
        """Raises whatever goes wrong, but for a validator's verdict."""
        reading = await self._read_any_length(text)
        data, left_empty = parsed = await self._checked_data(text, reading)
        value = self.task.parse(
            reading.reply.text if reading.reply and _is_as_written(data, reading) else json.dumps(data)
        )
        if isinstance(value, Failure):
            return Record(error=value.reason, reply=reading.reply)
        evidence = self._evidence(text, reading) if self._has_details else None
        if evidence and left_empty:
            evidence = evidence.doubting({path[0] for path in left_empty if path})
        return Record(value=value, data=data, reply=reading.reply, warnings=parsed.warnings, evidence=evidence)

    @cached_property
    def _asked_schema(self) -> Json:
        method = self.method
        if not (method.heads or method.is_sparse or method.has_unique_quotes):
            return self.task.record.written if self.task.record.parsing else self.task.schema
        return self.task.record.asked(method.heads, method.is_sparse, method.has_unique_quotes)

    async def _read_any_length(self, text: str) -> Reading:
        """Only the backend knows what fits, so it is offered the whole text first."""
        try:
            return await self._read(text, self._asked_schema)
        except FerruleError as error:
            if not is_about_length(error):
                raise
        parts = await read_parts(text, self._asked_schema, self._backend.context_length, self._read)
        records = [PartRecord(span, each.data, each.certainty) for span, each in parts]
        merged = await asyncio.to_thread(merge, text, records, self._asked_schema)
        replies = [each.reply for _, each in parts if each.reply]
        reply = Reply(
            text=json.dumps(merged.data, ensure_ascii=False),
            prompt_tokens=sum(each.prompt_tokens or 0 for each in replies) or None,
            completion_tokens=sum(each.completion_tokens or 0 for each in replies) or None,
        )
        return Reading(data=merged.data, reply=reply, certainty=merged.certainty, spans=merged.spans)

    async def _checked_data(self, text: str, reading: Reading) -> Parsed:
        """The backend has checked only what the model wrote, against what it was asked."""
        schema, parsed = self.task.record, Parsed(reading.data, {})
        if schema.parsing:
            parsed = await asyncio.to_thread(schema.parsing.parsed, reading.data, text)
        is_checked = not schema.parsing and reading.spans is None and _is_as_written(parsed.data, reading)
        if not is_checked and (fault := schema.fault(parsed.data, None)):
            raise InvalidAnswer("the schema", fault)
        return parsed

    async def _read(self, text: str, asked: Json) -> Reading:
        method, schema = self.method, self.task.record
        certainty: Certainty | None
        settled, probs = await method.from_embeddings(text, schema)
        if probs and probs.keys() == schema.fields.keys():
            reply, written, certainty = None, Json(), Certainty(1, {}, 1)
        else:
            reply = await self._backend.answer(replace(self.question(text), schema=asked))
            written = json.loads(reply.text)
            certainty = certainty_of(reply.text, reply.token_probs) if reply.token_probs else None
        if not schema.fields:
            return Reading(data=written, reply=reply, certainty=certainty)
        data = written
        if method.placer and certainty:
            data, certainty = await method.placer.place(data, certainty, text, schema)
        if method.drops_repeats and certainty:
            data, certainty = without_repeats(data, certainty, text, schema)
        if probs:
            data = {name: value for name, value in data.items() if name not in probs} | settled
            certainty = certainty and certainty.including(probs)
        data = (
            schema.whole(data)
            if method.is_sparse
            else {name: data[name] for name in schema.fields if name in data} | data
        )
        return Reading(data=data, reply=reply, certainty=certainty)

    def _evidence(self, text: str, reading: Reading) -> Evidence | None:
        if reading.certainty is None:
            return None
        curves, finder = self.method.calibration or Calibration(), SpanFinder(text if reading.spans is None else "")
        fields = {
            name: FieldEvidence(
                confidence=curves.field(reading.certainty.of_field(name)),
                spans=reading.spans[name] if reading.spans else finder.spans(self.task.record.quotes(value, name)),
            )
            for name, value in (reading.data.items() if isinstance(reading.data, dict) else ())
        }
        is_calibrated = self.method.calibration is not None and reading.spans is None
        return Evidence(confidence=curves.record(reading.certainty.whole), calibrated=is_calibrated, fields=fields)


def _is_as_written(data: JsonValue, reading: Reading) -> bool:
    return reading.reply is not None and bool(json.loads(reading.reply.text) == data)
