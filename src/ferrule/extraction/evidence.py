"""A record's confidences and spans, as a caller gets them."""

from __future__ import annotations

from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.generator import SOURCE as GENERATOR
from ferrule.extraction.locating import locate, with_every_mention
from ferrule.extraction.outcome import Evidence, FieldEvidence, Value
from ferrule.extraction.record import Record, leaves
from ferrule.extraction.schema import Schema
from ferrule.values.fields import Parsed

_UNFAMILIAR_TRUST = 0.5


def trust_in(record: Record) -> float:
    return _UNFAMILIAR_TRUST if any(each.is_unfamiliar for each in record.members.values()) else 1


def evidence_of(
    schema: Schema, calibration: Calibration | None, text: str, record: Record, parsed: Parsed, is_merged: bool = False
) -> Evidence:
    curves, quotes = calibration or Calibration(), dict(schema.quotes(record.data))
    trust = trust_in(record)
    known = {
        path: own.spans for path, own in record.values() if own.spans and (path in quotes or own.source != GENERATOR)
    }
    spans = with_every_mention(text, locate(text, (each for each in quotes.items() if each[0] not in known)) | known)
    # An item that is left empty moves those after it, so a value's path may not be its quote's.
    written = (each for each in record.values() if each[0] not in parsed.left_empty)
    values = tuple(
        Value(
            path=path,
            value=value,
            confidence=trust * (curves.value or curves.field)(own.score),
            spans=spans.get(origin, ()),
            source=own.source,
        )
        for (origin, own), (path, value) in zip(written, leaves(parsed.data), strict=True)
    )
    doubted = {path[0] for path in parsed.left_empty if path}
    fields = {
        name: FieldEvidence(
            confidence=0.0 if name in doubted else trust * curves.field(record.members[name].score),
            spans=tuple(span for path, _ in leaves(value, (name,)) for span in spans.get(path, ())),
        )
        for name, value in (record.data.items() if isinstance(record.data, dict) else ())
    }
    return Evidence(
        confidence=0.0 if parsed.left_empty else trust * curves.record(record.score),
        calibrated=calibration is not None and not is_merged,
        fields=fields,
        values=values,
    )
