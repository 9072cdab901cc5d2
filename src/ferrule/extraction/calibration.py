"""Turns the model's own certainty into the chance of being right, by what happened on held-out examples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEAST_EXAMPLES = 20
_NEAREST_TO_SURE = 1e-5
_ASSUMED = [(0.001, False), (0.999, True)]  # they keep the curve rising when all held-out answers are right, or wrong


@dataclass(frozen=True)
class Curve:
    """Platt scaling: a straight line in log-odds."""

    slope: float = 1.0
    offset: float = 0.0
    ceiling: float = 1.0  # the most that the held-out answers bear out

    def __call__(self, certainty: float) -> float:
        chance = float(sigmoid(self.slope * _log_odds(np.array(certainty)) + self.offset))
        knee = max(0, 2 * self.ceiling - 1)
        if chance <= knee or math.isnan(chance):
            return chance
        # Bent and not cut, so that the order of the surest answers is kept.
        return knee + (chance - knee) * (self.ceiling - knee) / (1 - knee)


@dataclass(frozen=True)
class Calibration:
    record: Curve = Curve()
    field: Curve = Curve()
    value: Curve | None = None  # otherwise that of a field serves


def fit_curve(outcomes: Sequence[tuple[float, bool]]) -> Curve:
    """Each outcome is a certainty, and whether that answer was right."""
    from sklearn.linear_model import LogisticRegression

    certainties, was_right = np.array([*outcomes, *_ASSUMED], float).T
    line = LogisticRegression().fit(_log_odds(certainties)[:, None], was_right)
    slope = max(float(line.coef_[0, 0]), 0.01)  # a rising curve keeps the model's own order
    surest_first = [is_right for _, is_right in sorted(outcomes, key=lambda outcome: -outcome[0])]
    return Curve(slope, float(line.intercept_[0]), _best_share(np.array(surest_first)))


def _best_share(surest_first: np.ndarray) -> float:
    """The highest share right among any number of the surest answers, by Laplace's rule of succession."""
    return float(((surest_first.cumsum() + 1) / (np.arange(len(surest_first)) + 3)).max(initial=0.5))


def _log_odds(probs: np.ndarray) -> np.ndarray:
    clipped = np.clip(probs, _NEAREST_TO_SURE, 1 - _NEAREST_TO_SURE)
    return np.asarray(np.log(clipped / (1 - clipped)))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(values / 2)) / 2)
