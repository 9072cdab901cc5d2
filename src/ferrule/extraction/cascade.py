"""Sends to the teacher the rows that an extractor is not sure of."""

from __future__ import annotations

from dataclasses import replace

from ferrule.extraction.evaluation.precision.check import needs_review
from ferrule.extraction.on_pages import Extract, taking_documents
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.teacher import OVER_BUDGET, Teacher
from ferrule.readers.documents.pool import DocumentReaders


def cascade(extract: Extract, teacher: Teacher, threshold: float, readers: DocumentReaders) -> Extract:
    """It takes documents too. A row that the teacher does not answer keeps the extractor's record."""
    ask_own, ask_teacher = taking_documents(extract, readers), taking_documents(teacher.extract, readers)

    async def extract_either(given: object) -> Outcome:
        own = await ask_own(given)
        text, is_doubtful = own.text or given, needs_review(own, threshold)
        if not isinstance(text, str) or not (is_doubtful or teacher.has_been_asked(text)):
            return own
        theirs = await ask_teacher(given)
        if theirs.error is None:
            return theirs
        if not is_doubtful or theirs.error == OVER_BUDGET:
            return own
        return replace(own, warnings=[*own.warnings, theirs.error])

    return extract_either
