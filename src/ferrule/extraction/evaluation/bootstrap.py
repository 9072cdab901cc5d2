"""The figures of a set of marks, and how far they would move with other rows of the same kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.core.types import Json
from ferrule.extraction.evaluation.confidence import Confidences
from ferrule.extraction.evaluation.scores import Fact, Mark

_DRAWS, _SEED = 1000, 0


@dataclass(frozen=True)
class Estimate:
    """A figure on the rows as they are, and then on each draw from them. It is NaN where there is nothing to count."""

    values: np.ndarray

    @property
    def value(self) -> float | None:
        return None if np.isnan(self.values[0]) else float(self.values[0])

    @property
    def interval(self) -> list[float] | None:
        draws = self.values[1:][~np.isnan(self.values[1:])]
        return [float(end) for end in np.percentile(draws, [2.5, 97.5])] if draws.size else None

    def __sub__(self, other: Estimate) -> Estimate:
        """Paired, since the same number of rows always gets the same draws."""
        return Estimate(self.values - other.values)


@dataclass(frozen=True)
class Estimates:
    overall: dict[str, Estimate]
    fields: dict[str, dict[str, Estimate]]


def estimate(marks: Sequence[Mark], names: Sequence[str], confidences: Confidences | None) -> Estimates:
    """`names` are all the fields that the marks have."""
    counts = np.array([[_counts(mark, name) for name in names] for mark in marks], float)
    outcomes = np.array([[mark.is_right, mark.has_failed] for mark in marks], float)
    # SciPy's bootstrap refuses a single row, and gives no interval once a draw has nothing to count.
    draws = np.random.default_rng(_SEED).multinomial(len(marks), [1 / len(marks)] * len(marks), _DRAWS)
    weights = np.vstack([np.ones(len(marks)), draws])
    by_field = np.tensordot(weights, counts, 1).transpose(1, 2, 0)
    of_confidence = [confidences.figures(each) if confidences else (np.nan, np.nan) for each in weights]
    others = dict(zip(("records_right", "failed"), (weights @ outcomes).T / len(marks), strict=True))
    others |= dict(zip(("auroc", "calibration_error"), np.array(of_confidence).T, strict=True))
    return Estimates(
        overall=_ratios(by_field.sum(axis=0)) | {name: Estimate(values) for name, values in others.items()},
        fields={name: _ratios(own) for name, own in zip(names, by_field, strict=True)},
    )


def as_figures(estimates: dict[str, Estimate]) -> Json:
    values: Json = {name: each.value for name, each in estimates.items()}
    return values | {"intervals": {name: each.interval for name, each in estimates.items()}}


def _counts(mark: Mark, name: str) -> list[int]:
    def count(facts: set[Fact]) -> int:
        return sum(field == name for field, _ in facts)

    wanted, given, is_absent = count(mark.wanted), count(mark.given), name in mark.absent
    return [count(mark.wanted & mark.given), wanted, given, is_absent, is_absent and given > 0]


def _ratios(totals: np.ndarray) -> dict[str, Estimate]:
    found, wanted, given, absent, filled = totals
    with np.errstate(invalid="ignore"):
        return {
            "f1": Estimate(2 * found / (wanted + given)),
            "precision": Estimate(found / given),
            "recall": Estimate(found / wanted),
            "absent_but_filled": Estimate(filled / absent),
        }
