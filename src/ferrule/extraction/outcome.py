"""What a caller gets for a text: its data or its error, and the evidence."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel, JsonValue

from ferrule.core.errors import first_line
from ferrule.core.types import Json
from ferrule.extraction.record import Path, Span
from ferrule.readers.documents.content import Box

CONFIDENCE_DIGITS = 6  # as `extract` writes it, so that a threshold found by `eval` marks the same rows


@dataclass(frozen=True, kw_only=True)
class Value:
    """One string, number or boolean of a record."""

    path: Path
    value: JsonValue
    confidence: float
    spans: tuple[Span, ...] = ()  # of its quote; an item in a list of quotes has each of its mentions
    boxes: tuple[Box, ...] = ()  # of its spans, where the document has pages
    source: str  # "generator", "labels", "spans" or "teacher"


@dataclass(frozen=True, kw_only=True)
class FieldEvidence:
    confidence: float  # from 0 to 1, that the field is right
    spans: tuple[Span, ...] = ()  # of its values, in order
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Evidence:
    confidence: float  # from 0 to 1, that the whole record is right
    calibrated: bool  # otherwise confidences rank records, but are no probabilities
    fields: Mapping[str, FieldEvidence]
    values: tuple[Value, ...] = ()

    def as_json(self, digits: int = 17) -> Json:
        """With `boxes` only where there are some. A teacher's record has no confidence."""

        def rounded(confidence: float) -> float | None:
            return None if math.isnan(confidence) else round(confidence, digits)

        def plain(part: Value | FieldEvidence) -> Json:
            own: Json = vars(part) | {"confidence": rounded(part.confidence)}
            if boxes := own.pop("boxes"):
                own["boxes"] = [vars(box) for box in boxes]
            return own

        fields, values = {name: plain(each) for name, each in self.fields.items()}, [*map(plain, self.values)]
        return vars(self) | {"confidence": rounded(self.confidence), "fields": fields, "values": values}


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Stands in the results for a text that gave no whole, valid answer. It is false."""

    reason: str
    answer: str | None = None  # as the model wrote it, if a validator rejected it or it needs review

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Reply:
    """A whole answer that satisfies its schema, and what the backend knows of how it came about."""

    text: str
    prompt_tokens: int | None  # a server need not count them
    completion_tokens: int | None
    token_probs: Sequence[tuple[int, float]] | None = None  # each token's length in bytes, and its probability


@dataclass(frozen=True, kw_only=True)
class Outcome:
    value: BaseModel | JsonValue = None  # None is a value too, where the schema allows null
    data: JsonValue = None  # the same as plain data, before any validator
    error: str | None = None
    reply: Reply | None = None  # it is kept when a validator rejects the answer
    warnings: Sequence[str] = ()  # each names a field that a person should look at, and the cause
    evidence: Evidence | None = None  # if it was asked for, and the backend gives token probabilities
    text: str | None = None  # if it was read from a document
    labelled_by: str | None = None  # the teacher's model, if it is that one's

    def plain(self) -> Outcome:
        """With JSON for an instance."""
        if not isinstance(self.value, BaseModel):
            return self
        try:
            return replace(self, value=self.value.model_dump(mode="json", by_alias=True))
        except Exception as error:  # a serializer is the user's code
            return replace(self, value=None, error=f"the instance cannot be written as JSON: {first_line(error)}")

    def result(self) -> BaseModel | JsonValue | Failure:
        """As `LLM.extract` returns it."""
        if self.error is None:
            return self.value
        return Failure(reason=self.error, answer=self.reply.text if self.reply else None)
