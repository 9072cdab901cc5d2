"""Turns the model's own certainty into the chance of being right, by what happened on held-out examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEAST_EXAMPLES = 20
_NEAREST_TO_SURE = 1e-5
_PRIOR = np.array([1.0, 0.0])
_PRIOR_WEIGHT = np.diag([0.5, 0.1])  # keeps the fit finite when few held-out answers are wrong


@dataclass(frozen=True)
class Curve:
    """Platt scaling: a straight line in log-odds."""

    slope: float = 1.0
    offset: float = 0.0
    ceiling: float = 1.0  # the most that the held-out answers bear out

    def __call__(self, certainty: float) -> float:
        chance = float(sigmoid(self.slope * _log_odds(np.array(certainty)) + self.offset))
        knee = max(0, 2 * self.ceiling - 1)
        if chance <= knee:
            return chance
        # Bent and not cut, so that the order of the surest answers is kept.
        return knee + (chance - knee) * (self.ceiling - knee) / (1 - knee)


@dataclass(frozen=True)
class Calibration:
    record: Curve = Curve()
    field: Curve = Curve()


def fit_curve(outcomes: Sequence[tuple[float, bool]]) -> Curve:
    """Each outcome is a certainty, and whether that answer was right."""
    if not outcomes:
        return Curve()
    certainties, was_right = np.array(outcomes, float).T
    inputs = np.stack([_log_odds(certainties), np.ones(len(outcomes))], axis=1)
    # Newton's method with a fixed bound on the curvature, which cannot overshoot.
    step, line = np.linalg.inv(inputs.T @ inputs / 4 + _PRIOR_WEIGHT), _PRIOR
    for _ in range(500):
        line = line - step @ (inputs.T @ (sigmoid(inputs @ line) - was_right) + _PRIOR_WEIGHT @ (line - _PRIOR))
    slope = max(float(line[0]), 0.01)  # a rising curve keeps the model's own order
    return Curve(slope, float(line[1]), _best_share(was_right[np.argsort(-certainties, kind="stable")]))


def _best_share(surest_first: np.ndarray) -> float:
    """The highest share right among any number of the surest answers, by Laplace's rule of succession."""
    return float(((surest_first.cumsum() + 1) / (np.arange(len(surest_first)) + 3)).max())


def _log_odds(probs: np.ndarray) -> np.ndarray:
    clipped = np.clip(probs, _NEAREST_TO_SURE, 1 - _NEAREST_TO_SURE)
    return np.asarray(np.log(clipped / (1 - clipped)))


def sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(values / 2)) / 2)
