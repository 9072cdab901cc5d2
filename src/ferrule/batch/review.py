"""Follows an output's rows, old and new, to count those that need checking and to gather them for a report."""

from __future__ import annotations

from ferrule.batch.columns import OK
from ferrule.batch.details import Details
from ferrule.batch.report.cards import Card, Deck, Passage, card_field, highlighted, marked_pages, shown
from ferrule.batch.report.page import Page
from ferrule.batch.results import JsonLines, Written
from ferrule.batch.state import AFRESH
from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.extraction.evaluation.scores import fields_of
from ferrule.extraction.teacher import SOURCE as TEACHER
from ferrule.readers.rows import Rows

UNCALIBRATED = (
    "Confidences are uncalibrated: they rank the rows, but are not the chance of being right. "
    "Enough --examples give calibrated ones, and so does a model from `ferrule tune`."
)


class Review:
    def __init__(self, form: JsonLines, details: Details, page: Page | None, rows: Rows) -> None:
        self._form, self._details, self._page, self._rows = form, details, page, rows
        self._deck = Deck()
        self._seen = self._marked = self._uncalibrated = self.by_teacher = 0

    def watch(self, written: Written) -> None:
        self._seen += 1
        try:
            result = self._form.decode(written.raw)
            self._marked += result.get("review") is True
            self.by_teacher += result.get("source") == TEACHER
            self._uncalibrated += result.get("calibrated") is False and result.get("source") != TEACHER
            if self._page:
                self._deck.add(_card(result), self._rows.document_at(result.get("input") or {}))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise StartupError(
                f"The output was changed at row {self._seen}, so it cannot be resumed; {AFRESH}."
            ) from None

    @property
    def summary(self) -> str:
        if self._details.precision is not None:
            return f" {self._marked} to review."
        threshold = self._details.review_below
        return "" if threshold is None else f" {self._marked} to review (failed, or confidence below {threshold:g})."

    @property
    def late_notices(self) -> list[str]:
        """Rows from before a retry with another model may be uncalibrated too."""
        if not (self._details.is_calibrated and self._uncalibrated):
            return []
        return [f"The confidence of {self._uncalibrated} rows is uncalibrated, as for any scan or text read in parts."]

    def write_report(self, title: str, summary: str) -> None:
        if self._page:
            notices = self.late_notices if self._details.is_calibrated else [UNCALIBRATED]
            self._page.write(title=title, summary=[summary], notices=notices, deck=self._deck, heading="Records")


def _card(result: Json) -> Card:
    """The user may have corrected the row since it was written, so its values need not match its evidence."""
    has_failed, evidence = result["status"] != OK, result.get("fields") or {}
    values = {} if has_failed else fields_of(result.get("data"))
    spans = {name: field.get("spans", ()) for name, field in evidence.items()}
    return Card(
        title=f"Row {result['row']}",
        note=", ".join(f"{name}: {shown(value)}" for name, value in (result.get("input") or {}).items()),
        confidence=result.get("confidence"),
        tags=["to review"] * (result.get("review") is True) + ["failed"] * has_failed,
        error=result["status"] if has_failed else None,
        passages=[Passage(caption="", parts=highlighted(result.get("text") or "", spans))],
        pages=marked_pages(evidence),
        fields=[card_field(name, value, evidence.get(name, {}).get("confidence")) for name, value in values.items()],
    )
