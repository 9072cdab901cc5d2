"""What `--details` adds to each row of output."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.extraction.evaluation.scores import CONFIDENCE_DIGITS
from ferrule.extraction.outcome import Evidence, Outcome


@dataclass(frozen=True, kw_only=True)
class Details:
    review_below: float | None
    is_calibrated: bool = False

    def of(self, record: Outcome, text: str) -> Json:
        evidence = self.evidence(record).as_json(CONFIDENCE_DIGITS)
        details: Json = {name: evidence[name] for name in ("confidence", "calibrated")}
        if self.review_below is not None:
            is_unsure = evidence["confidence"] < self.review_below
            details["review"] = record.error is not None or bool(record.warnings) or is_unsure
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
