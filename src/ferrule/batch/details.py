"""What `--details` adds to each row of output."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import needs_review
from ferrule.extraction.outcome import CONFIDENCE_DIGITS, Evidence, Outcome
from ferrule.extraction.teacher import SOURCE as TEACHER


@dataclass(frozen=True, kw_only=True)
class Details:
    review_below: float | None
    precision: float | None = None  # its bound sets the threshold, once that is known
    has_teacher: bool = False
    is_calibrated: bool = False

    @property
    def has_review(self) -> bool:
        return self.review_below is not None or self.precision is not None

    @property
    def marks(self) -> list[str]:
        """The keys that hold one plain value."""
        review, source = ["review"] if self.has_review else [], ["source", "labelled_by"] if self.has_teacher else []
        return ["text", *review, "confidence", "calibrated", *source]

    def of(self, record: Outcome, text: str) -> Json:
        evidence = self.evidence(record).as_json(CONFIDENCE_DIGITS)
        details: Json = {name: evidence[name] for name in ("confidence", "calibrated")}
        if self.review_below is not None:
            details["review"] = needs_review(record, self.review_below)
        if self.has_teacher:
            details |= {"source": TEACHER if record.labelled_by else "extractor", "labelled_by": record.labelled_by}
        return details | evidence | {"text": text}

    def evidence(self, record: Outcome) -> Evidence:
        """A row that failed is surely not right."""
        if record.error is not None:
            return Evidence(confidence=0.0, calibrated=self.is_calibrated, fields={})
        if record.evidence is None:
            raise StartupError(
                "The server gives no token_probs, so there is no confidence; "
                "use a Ferrule server, or leave out --details, --review-below and --report."
            )
        return record.evidence
