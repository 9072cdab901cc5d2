"""Exact binomial tests for the least confidence at which rows may be accepted. The rows are a random sample."""

from __future__ import annotations

import math

import numpy as np

RISK = 0.05  # that a stated precision is missed
_STEPS = 40
_PILOT_SHARE, _LEAST_PILOT = 10, 10
_FEW_ROWS = 6  # times the least that could do; below it, the risk is not worth dividing


def least_accepted(precision: float, risk: float = RISK) -> int:
    """If none of them is wrong."""
    return math.ceil(math.log(risk) / math.log(precision))


def with_pilot(tested: int) -> int:
    return tested + max(_LEAST_PILOT, math.ceil(tested / (_PILOT_SHARE - 1)))


def threshold_alone(confidences: np.ndarray, is_wrong: np.ndarray, precision: float, risk: float = RISK) -> float:
    """Above it, that share of the rows is right. It is infinite if no threshold passes.

    Learn then Test (arXiv 2110.01052): thresholds are tried from strict to lax, and a test that passes hands its
    share of the risk to the next. They must be fixed beforehand, so they come from a pilot that is not tested.
    """
    pilot = max(_LEAST_PILOT, len(confidences) // _PILOT_SHARE)
    if len(confidences) <= pilot:
        return math.inf
    shares = np.arange(1, _STEPS + 1) / _STEPS
    thresholds = np.append(np.quantile(confidences[:pilot], 1 - shares[:-1]), 0).clip(0)
    is_accepted = confidences[pilot:] >= thresholds[:, None]
    chances = _chance((is_accepted & is_wrong[pilot:]).sum(1), is_accepted.sum(1), precision)
    # The strictest thresholds accept too few rows to pass, so the tests begin further down.
    needed = least_accepted(precision, risk) / (len(confidences) - pilot)
    starts = [needed**0.6, needed**0.25] if needed < 1 / _FEW_ROWS else [min(1, needed + 0.3)]
    given = np.bincount(np.searchsorted(shares, starts), minlength=_STEPS) * risk / len(starts)
    best, level = math.inf, 0.0
    for threshold, chance, own in zip(thresholds, chances, given, strict=True):
        level = level + own if chance <= level + own else 0
        best = threshold if level else best
    return float(best)


def threshold_with_teacher(
    confidences: np.ndarray, is_wrong: np.ndarray, is_answered: np.ndarray, precision: float, risk: float = RISK
) -> float:
    """The same, where a row below it gets the teacher's answer, which counts as right, if the teacher has one.

    The share that is wrong then only grows as the threshold falls, so trying them all adds no risk.
    """
    order = np.argsort(-confidences, kind="stable")[: (confidences >= 0).sum()]
    wrong, counted = is_wrong[order].cumsum(), is_answered.sum() + (~is_answered[order]).cumsum()
    failing = confidences[order][_chance(wrong, counted, precision) > risk]
    if not len(order) or _chance(0, is_answered.sum(), precision) > risk:
        return math.inf
    return float(np.nextafter(failing[0], math.inf)) if len(failing) else 0.0


def rows_wanted(confidences: np.ndarray, is_wrong: np.ndarray, precision: float) -> int | None:
    """About how many rows like these would give a threshold. None if even their surer part is wrong too often."""
    least = with_pilot(least_accepted(precision))
    if len(confidences) < least:
        return least
    surest_first = is_wrong[np.argsort(-confidences, kind="stable")][: (confidences >= 0).sum()]
    counts = np.arange(1, len(surest_first) + 1)
    is_tried = counts >= len(confidences) / 3
    for scale in np.geomspace(1.25, 100, 40):
        wrong, accepted = (surest_first.cumsum() + 0.5) * scale, (counts * scale).astype(int)
        if (_chance(wrong, accepted, precision)[is_tried] <= RISK / 2).any():
            return math.ceil(len(confidences) * float(scale))
    return None


def highest_share(count: int, total: int, risk: float) -> float:
    """That a sample with this count leaves possible, by Clopper and Pearson."""
    from scipy.special import betaincinv

    return float(betaincinv(count + 1, total - count, 1 - risk)) if count < total else 1.0


def _chance(wrong: np.ndarray | int, accepted: np.ndarray | int, precision: float) -> np.ndarray:
    """Of so few wrong rows, if the precision were only just missed."""
    from scipy.special import bdtr

    return np.asarray(bdtr(np.minimum(wrong, accepted), accepted, 1 - precision))
