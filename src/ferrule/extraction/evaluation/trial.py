"""One setup's records for a set of labelled texts, and what they come to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from ferrule.core.types import Json
from ferrule.extraction.evaluation.bootstrap import as_figures, estimate
from ferrule.extraction.evaluation.confidence import Confidences
from ferrule.extraction.evaluation.confusions import commonest_confusions
from ferrule.extraction.evaluation.precision.check import Check
from ferrule.extraction.evaluation.precision.sampling import check_of, distinct
from ferrule.extraction.evaluation.result import Evaluation
from ferrule.extraction.evaluation.scores import WHOLE_RECORD, mark
from ferrule.extraction.examples import Example
from ferrule.extraction.on_pages import placed
from ferrule.extraction.outcome import CONFIDENCE_DIGITS, Outcome
from ferrule.extraction.schema import Schema

_FEW_ROWS = 30


class Trial:
    def __init__(self, schema: Schema, examples: Sequence[Example], records: Sequence[Outcome], seconds: float) -> None:
        pairs = zip(records, examples, strict=True)
        records = [placed(record, example.content) if example.content else record for record, example in pairs]
        self.schema, self.examples, self.records, self._seconds = schema, examples, records, seconds
        self.marks = [mark(*pair, schema.fields) for pair in zip(examples, records, strict=True)]
        self._evidence = [record.evidence for record in records if record.evidence]
        self.confidences = [self._confidence(record) for record in records]
        known = [
            (each, mark.is_right) for each, mark in zip(self.confidences, self.marks, strict=True) if each is not None
        ]
        is_whole = len(known) == len(records)
        self._ranking = Confidences(*zip(*known, strict=True)) if is_whole else None
        stated = {name for each in self.marks for name in each.absent | {name for name, _ in each.wanted | each.given}}
        names = [*schema.fields, *sorted(stated - schema.fields.keys())] or [WHOLE_RECORD]
        self._estimates = estimate(self.marks, names, self._ranking)

    def evaluation(self, precision: float | None = None, taught: Sequence[Example] = ()) -> Evaluation:
        """The bound for a `precision` leaves out the rows that were `taught`."""
        values = Counter(name for each in self.marks for name, _ in each.wanted)
        return Evaluation(
            rows=len(self.marks),
            **as_figures(self._estimates.overall),
            calibrated=all(each.calibrated for each in self._evidence) if self._ranking else None,
            fields={name: {"values": values[name]} | as_figures(own) for name, own in self._estimates.fields.items()},
            confusions=commonest_confusions(self.schema, self.examples, self.records, self.marks),
            kept=self._ranking.kept() if self._ranking else [],
            calibration=self._ranking.bands() if self._ranking else [],
            bound=None if precision is None else asdict(self._check(precision, taught).bound),
            speed=self._speed(),
            wrong=[self._mistake(row) for row, each in enumerate(self.marks) if not each.is_right],
        )

    def gain_over(self, other: Trial) -> Json:
        """This trial's figures less the other's, which was on the same rows."""
        ours, theirs = self._estimates, other._estimates
        pairs = Counter((mine.is_right, its.is_right) for mine, its in zip(self.marks, other.marks, strict=True))
        fields = {
            name: as_figures({"f1": own["f1"] - theirs.fields[name]["f1"]})
            for name, own in ours.fields.items()
            if name in theirs.fields
        }
        overall = as_figures({name: each - theirs.overall[name] for name, each in ours.overall.items()})
        return overall | {"fields": fields, "rows_won": pairs[True, False], "rows_lost": pairs[False, True]}

    def _check(self, precision: float, taught: Sequence[Example]) -> Check:
        records = {id(example): record for example, record in zip(self.examples, self.records, strict=True)}
        fresh = distinct(self.examples, taught)
        return check_of(fresh, [records[id(each)] for each in fresh], precision)

    def _confidence(self, record: Outcome) -> float | None:
        if record.evidence:
            return round(record.evidence.confidence, CONFIDENCE_DIGITS)
        return 0.0 if self._evidence and record.error is not None else None

    def _speed(self) -> Json:
        replies = [record.reply for record in self.records if record.reply]
        speed: Json = {"seconds": self._seconds, "rows_per_second": len(self.records) / self._seconds}
        for name in ("prompt_tokens", "completion_tokens"):
            counts = [count for reply in replies if (count := getattr(reply, name)) is not None]
            speed[f"{name}_per_row"] = fmean(counts) if counts else None
        return speed

    def _mistake(self, row: int) -> Json:
        example, record = self.examples[row], self.records[row]
        return {
            "place": example.place,
            "text": example.text,
            "wanted": example.data,
            "given": record.data,
            "error": record.error,
            "confidence": self.confidences[row],
        }


def cautions(labelled: Sequence[Example], shown: Sequence[Example]) -> list[str]:
    """Why the scores on `labelled` may mislead. `shown` are the examples that the model is taught with."""
    notices, seen, total = [], {each.words for each in shown}, len(labelled)
    if known := [example for example in labelled if example.words in seen]:
        notices.append(
            f"{len(known)} of the {total} test texts, from {known[0].place} on, stand among the examples too, "
            "so the scores are higher than new texts would get."
        )
    if models := [example.labelled_by for example in labelled if example.labelled_by]:
        notices.append(
            f"{len(models)} of the {total} test rows are model-labelled ({', '.join(sorted(set(models)))}), "
            "so the scores show agreement with those labels, which may be wrong."
        )
    if total < _FEW_ROWS:
        notices.append(f"With fewer than {_FEW_ROWS} test rows, the intervals are narrower than they should be.")
    return notices
