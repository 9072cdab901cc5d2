"""Extraction from a document's file: its values get their places, and the recogniser's doubt."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ferrule.core.errors import Refusal
from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Evidence, Outcome, Value
from ferrule.extraction.record import Span
from ferrule.readers.documents.content import Box, Content, DocumentFile
from ferrule.readers.documents.pool import DocumentReaders

Extract = Callable[[Any], Awaitable[Outcome]]


def taking_documents(extract: Extract, readers: DocumentReaders) -> Extract:
    """`extract` takes a text, or a `Content` that has pictures. What this gives takes a `DocumentFile` too."""

    async def extract_either(given: object) -> Outcome:
        if not isinstance(given, DocumentFile):
            return await extract(given)
        try:
            content = await readers.read(given)
        except Refusal as why:
            return Outcome(error=str(why))
        return placed(await extract(content if content.pictures else content.text), content)

    return extract_either


def as_shown(examples: Sequence[Example], shown_pages: int) -> list[str | Content]:
    """What a job would give `extract` for these examples' texts and files."""
    pages = {each.file: range(1, shown_pages + 1) for each in examples if each.file and shown_pages}
    with DocumentReaders(len(pages)) as readers:
        pictures = dict(zip(pages, readers.pictures(pages), strict=True))
    given: list[str | Content] = []
    for each in examples:
        if isinstance(own := pictures.get(each.file) if each.file else None, Refusal):
            raise own
        given.append(Content(each.text, pictures=list(own.values())) if own else each.text)
    return given


def placed(outcome: Outcome, content: Content) -> Outcome:
    evidence = outcome.evidence and _placed_evidence(outcome.evidence, content)
    return replace(outcome, text=content.text, warnings=[*content.warnings, *outcome.warnings], evidence=evidence)


def _placed_evidence(evidence: Evidence, content: Content) -> Evidence:
    def boxes(spans: Iterable[Span]) -> tuple[Box, ...]:
        return tuple(box for span in spans for box in content.boxes(*span))

    def certainty(values: Iterable[Value]) -> float:
        """One sure mention of a value is enough."""
        return math.prod(max((content.certainty(*span) for span in each.spans), default=1) for each in values)

    values = evidence.values
    fields = {
        name: replace(
            field,
            confidence=field.confidence * certainty(each for each in values if each.path[:1] == (name,)),
            boxes=boxes(field.spans),
        )
        for name, field in evidence.fields.items()
    }
    return Evidence(
        confidence=evidence.confidence * certainty(values),
        calibrated=evidence.calibrated and not (content.is_recognised or content.pictures),
        fields=fields,
        values=tuple(
            replace(each, confidence=each.confidence * certainty([each]), boxes=boxes(each.spans)) for each in values
        ),
    )
