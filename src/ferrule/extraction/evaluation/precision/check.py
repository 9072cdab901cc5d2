"""How an extractor did on random rows that it had never met, and the bound that follows."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from ferrule.core.errors import Refusal, brief
from ferrule.extraction.evaluation.precision import thresholds
from ferrule.extraction.evaluation.precision.thresholds import RISK
from ferrule.extraction.outcome import CONFIDENCE_DIGITS, Outcome

NEVER = -1.0  # the confidence of a row that needs review whatever the threshold is
UNLIKE = "These texts are plainly unlike the checked ones, so the bound on precision no longer applies."
_PLAIN_GAP_OF_CONFIDENCE, _PLAIN_GAP_OF_LENGTH = 0.25, 0.5
_BY_CHANCE = 1e-4


def require_precision(precision: object) -> None:
    if precision is not None and not (isinstance(precision, float) and 0 < precision < 1):
        raise Refusal("precision", f"should be above 0 and below 1, such as 0.95, but is {brief(precision)}")


def confidence_of(outcome: Outcome) -> float:
    """As `extract` writes it."""
    if outcome.error is not None or outcome.warnings or outcome.evidence is None:
        return NEVER
    return round(outcome.evidence.confidence, CONFIDENCE_DIGITS)


def needs_review(outcome: Outcome, threshold: float) -> bool:
    if outcome.labelled_by:
        return bool(outcome.warnings)
    return confidence_of(outcome) < threshold


@dataclass(frozen=True, kw_only=True)
class Bound:
    """With 95% confidence, `precision` of the rows with a confidence of `threshold` or more are wholly right."""

    precision: float
    threshold: float | None  # None if nothing is accepted
    checked: int
    accepted: int  # of those
    wrong: int  # of those
    more_labels: int | None = None  # about how many it lacks, if more would help
    labelled_by: str | None = None  # the model whose answers count as right

    @property
    def review_below(self) -> float:
        return math.inf if self.threshold is None else self.threshold

    def __str__(self) -> str:
        share = f"{self.precision * 100:g}%"
        meaning = f' "Right" means the answer of {self.labelled_by}, which may be wrong.' if self.labelled_by else ""
        if self.threshold is not None:
            return (
                f"With {1 - RISK:.0%} confidence, at least {share} of the accepted rows are wholly right.{meaning} "
                f"Of {self.checked} checked rows, {self.accepted} had a confidence of {self.threshold:g} or more, "
                f"and {self.wrong} of those were wrong."
            )
        if self.more_labels:
            return f"A precision of {share} needs at least {self.more_labels} more labels, so nothing is accepted."
        return (
            f"Even the surer of {self.checked} checked rows were not {share} right, so nothing is accepted; "
            f"teach it more, or ask for less.{meaning}"
        )


class CheckedRow(NamedTuple):
    confidence: float
    verdict: Literal["right", "wrong", "unanswered"]  # the last by a teacher, and it counts as wrong
    length: int


class Check(BaseModel, frozen=True):
    """A folder keeps it. It holds no text."""

    precision: float = Field(gt=0, lt=1)
    rows: tuple[CheckedRow, ...] = ()  # in a random order
    taught: int | None = None  # of examples, half of which go to teaching
    labelled_by: str | None = None
    risk: float = Field(default=RISK, gt=0, le=RISK)  # less for one of several checks that share it

    @classmethod
    def of(
        cls, rows: Sequence[CheckedRow], precision: float, taught: int | None = None, labelled_by: str | None = None
    ) -> Self:
        shuffled = tuple(random.Random(0).sample(rows, len(rows)))
        return cls(precision=precision, rows=shuffled, taught=taught, labelled_by=labelled_by)

    def at(self, precision: float) -> Check:
        return Check(
            precision=precision, rows=self.rows, taught=self.taught, labelled_by=self.labelled_by, risk=self.risk
        )

    @cached_property
    def bound(self) -> Bound:
        return self._bound(thresholds.threshold_alone(self._confidences, self._is_wrong, self.precision, self.risk))

    def bound_with_teacher(self, rows: int, calls: float) -> Bound:
        """Over the teacher's rows too, if its `calls` are enough for the doubtful ones among a job's `rows`."""
        confidences, is_wrong = self._confidences, self._is_wrong
        is_answered = np.array([row.verdict != "unanswered" for row in self.rows], bool)
        risk = self.risk if calls >= rows else self.risk / 3  # for each of the three tests that may decide
        threshold = thresholds.threshold_with_teacher(confidences, is_wrong, is_answered, self.precision, risk)
        if calls < rows * thresholds.highest_share(int((confidences < threshold).sum()), len(confidences), risk):
            threshold = thresholds.threshold_alone(confidences, is_wrong, self.precision, risk)
        return self._bound(threshold)

    def applies_to(self, outcomes: Sequence[Outcome], texts: Sequence[str]) -> bool:
        """Unless their confidences or their lengths are plainly spread otherwise."""
        return self.is_like([confidence_of(each) for each in outcomes], [len(each) for each in texts])

    def is_like(self, confidences: Sequence[float], lengths: Sequence[int]) -> bool:
        if not self.rows or not confidences:
            return True
        return not (
            _differ(self._confidences, np.array(confidences), _PLAIN_GAP_OF_CONFIDENCE)
            or _differ(np.array([row.length for row in self.rows]), np.array(lengths), _PLAIN_GAP_OF_LENGTH)
        )

    def reviews(self, outcomes: Sequence[Outcome], texts: Sequence[object]) -> tuple[list[bool], str | None]:
        """For each outcome whether it needs review, and the cause if all of them do."""
        read = [
            (each, text)
            for each, given in zip(outcomes, texts, strict=True)
            if isinstance(text := each.text or given, str) and text.strip()
        ]
        if self.bound.threshold is None:
            return [True] * len(outcomes), str(self.bound)
        if not self.applies_to([each for each, _ in read], [text for _, text in read]):
            return [True] * len(outcomes), UNLIKE
        return [needs_review(each, self.bound.threshold) for each in outcomes], None

    @property
    def _confidences(self) -> np.ndarray:
        return np.array([row.confidence for row in self.rows], float)

    @property
    def _is_wrong(self) -> np.ndarray:
        return np.array([row.verdict != "right" for row in self.rows], bool)

    def _bound(self, threshold: float) -> Bound:
        is_accepted, more = self._confidences >= threshold, None
        if threshold == math.inf and (
            wanted := thresholds.rows_wanted(self._confidences, self._is_wrong, self.precision)
        ):
            more = max(1, (wanted if self.taught is None else 2 * wanted - self.taught) - len(self.rows))
        return Bound(
            precision=self.precision,
            threshold=None if threshold == math.inf else _rounded_up(threshold),
            checked=len(self.rows),
            accepted=int(is_accepted.sum()),
            wrong=int((is_accepted & self._is_wrong).sum()),
            more_labels=more,
            labelled_by=self.labelled_by,
        )


def _rounded_up(threshold: float) -> float:
    """It accepts the same rounded confidences."""
    near = round(threshold, CONFIDENCE_DIGITS)
    return near if near >= threshold else round(near + 10**-CONFIDENCE_DIGITS, CONFIDENCE_DIGITS)


def _differ(checked: np.ndarray, others: np.ndarray, plain_gap: float) -> bool:
    """By Kolmogorov and Smirnov's test, without the second that importing SciPy's takes."""
    values = np.concatenate([checked, others])
    ours, theirs = (np.searchsorted(np.sort(each), values, "right") / len(each) for each in (checked, others))
    by_chance = math.sqrt(math.log(2 / _BY_CHANCE) / 2 * (1 / len(checked) + 1 / len(others)))
    return bool(np.abs(ours - theirs).max() > max(plain_gap, by_chance))
