"""What a project holds. The data folder and an export both keep these as JSON, so a change needs new formats."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import NEVER
from ferrule.extraction.evaluation.scores import WHOLE_RECORD
from ferrule.extraction.examples import plain_words
from ferrule.extraction.outcome import CONFIDENCE_DIGITS, FieldEvidence
from ferrule.extraction.record import Span
from ferrule.server.extraction.body import LONGEST_TEXT

Name = Annotated[str, Field(min_length=1, max_length=200)]
Precision = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=0, lt=2**53)]


class Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Question(Stored):
    """What is asked of each text."""

    model_config = ConfigDict(frozen=True)

    record_schema: str = ""  # as it was typed
    instructions: Annotated[str, Field(max_length=LONGEST_TEXT)] = ""
    locale: Annotated[str, Field(max_length=32)] = ""

    @cached_property
    def digest(self) -> str:
        """Of what its records must satisfy."""
        schema = json.loads(self.record_schema.strip().encode() or b"null")
        return hashlib.sha256(json.dumps(schema).encode()).hexdigest()[:16]


class Run(Stored):
    number: Count
    question: Question
    model: str
    examples: list[Json] = []  # as they were at its start, so that one extractor makes all of its records
    notices: list[str] = []
    error: str | None = None


class Project(Stored):
    name: Name
    question: Question = Question()
    names: list[str] = []  # of its fields
    precision: Precision = 0.9
    run: Run | None = None

    def fields_in(self, data: Any) -> Json:
        """A schema that is no plain record has one field, which holds all of it."""
        if self.names == [WHOLE_RECORD]:
            return {WHOLE_RECORD: data}
        return {name: data[name] for name in self.names if name in data} if isinstance(data, dict) else {}

    def record_of(self, values: Json) -> Any:
        if self.names == [WHOLE_RECORD]:
            return values.get(WHOLE_RECORD)
        return {name: values[name] for name in self.names if name in values}


class Extracted(Stored):
    """A record as /v1/extract gives it."""

    made_for: str = ""  # the digest of its question
    data: Any = None
    error: str | None = None
    confidence: float | None = None
    warnings: list[str] = []
    fields: dict[str, FieldEvidence] = {}


class Label(Stored):
    """A person's value for one field of a row."""

    value: Any = None
    is_absent: bool = False  # the record leaves the field out
    spans: list[Span] = []
    teaches: bool = False  # the model could give it, from the text as it was read


class Row(Stored):
    number: Count = 0
    file: Count = 0
    place: str = ""  # in its file
    text: str
    fault: str | None = None  # why it has no text
    kept: Json = {}  # its other columns
    run: Count = 0
    record: Extracted | None = None
    labels: dict[str, Label] = {}  # those that fit the project's fields
    set_aside: list[tuple[str, Label]] = []  # those that fitted earlier fields, oldest first
    is_ticked: bool = False
    is_sampled: bool = False  # drawn at random to measure on, and never taught

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(plain_words(self.text).encode()).digest()[:12]

    @property
    def confidence(self) -> float | None:
        """As a precision's threshold takes it."""
        if not (record := self.record):
            return None
        is_doubtful = record.error is not None or record.warnings or record.confidence is None
        return NEVER if is_doubtful else round(record.confidence or 0, CONFIDENCE_DIGITS)

    @property
    def is_labelled(self) -> bool:
        return bool(self.labels or self.set_aside)

    @property
    def labelled(self) -> Json:
        return {name: label.value for name, label in self.labels.items() if not label.is_absent}

    def is_checked(self, project: Project) -> bool:
        return self.is_ticked and bool(self.labels) and all(name in self.labels for name in project.names)

    def has_answer(self, project: Project, name: str) -> bool:
        """From the model, which may be that the field is left out."""
        is_current = self.record and self.record.error is None and self.record.made_for == project.question.digest
        return bool(is_current) or name in self.values(project)

    def values(self, project: Project) -> Json:
        """The model's, and a person's in place of them."""
        extracted = project.fields_in(self.record.data) if self.record and self.record.error is None else {}
        found = {name: value for name, value in extracted.items() if name not in self.labels} | self.labelled
        return {name: found[name] for name in project.names if name in found}


class File(Stored):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: Count = 0
    name: str
    split: str
    warnings: list[str] = []
    words: bytes | None = None  # an array of `WORD`
    document: bytes | None = None
