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
        evidence = self.evidence(record)
        confidence = round(evidence.confidence, CONFIDENCE_DIGITS)
        details: Json = {"confidence": confidence, "calibrated": evidence.calibrated}
        if self.review_below is not None:
            details["review"] = record.error is not None or bool(record.warnings) or confidence < self.review_below
        fields = {
            name: {"confidence": round(field.confidence, CONFIDENCE_DIGITS), "spans": field.spans}
            for name, field in evidence.fields.items()
        }
        values = [vars(each) | {"confidence": round(each.confidence, CONFIDENCE_DIGITS)} for each in evidence.values]
        return details | {"fields": fields, "values": values, "text": text}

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
