"""The bound on precision, over seeded samples of populations whose truth is known."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from ferrule import StartupError
from ferrule.extraction.evaluation.precision.check import NEVER, Check, CheckedRow
from ferrule.extraction.evaluation.precision.sampling import split
from ferrule.extraction.evaluation.precision.thresholds import threshold_alone, threshold_with_teacher
from ferrule.extraction.examples import Example, Examples
from ferrule.extraction.outcome import Evidence, Outcome

DRAWS = 500
MOST_MISSES = binom.ppf(0.999, DRAWS, 0.05)
CONFIDENCES = np.linspace(0, 1, 2001)
# The chance of being wrong, by confidence.
RISKS = {
    "ranks well": 0.005 + 0.6 * (1 - CONFIDENCES) ** 6,
    "just misses everywhere": np.full_like(CONFIDENCES, 0.051),
    "is surest when wrong": np.where(CONFIDENCES > 0.97, 0.7, 0.02),
}


def draws(risks, size):
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        rows = rng.integers(len(risks), size=size)
        yield CONFIDENCES[rows], rng.random(size) < risks[rows]


def check(right, wrong=0, precision=0.95, **others):
    rows = [CheckedRow(0.9 + index / 1e4, "right", 20) for index in range(right)]
    return Check.of(rows + [CheckedRow(0.1, "wrong", 20)] * wrong, precision, **others)


@pytest.mark.parametrize("size", [150, 700])
@pytest.mark.parametrize("name", RISKS)
def test_the_stated_precision_is_seldom_missed(name, size):
    thresholds = [threshold_alone(*draw, 0.95) for draw in draws(RISKS[name], size)]
    misses = sum(RISKS[name][each <= CONFIDENCES].mean() > 0.05 for each in thresholds if each <= 1)
    assert misses <= MOST_MISSES


@pytest.mark.parametrize("name", RISKS)
def test_it_is_seldom_missed_with_a_teacher(name):
    thresholds = [threshold_with_teacher(*draw, np.ones(400, bool), 0.95) for draw in draws(RISKS[name], 400)]
    assert sum((RISKS[name] * (each <= CONFIDENCES)).mean() > 0.05 for each in thresholds) <= MOST_MISSES


def test_a_model_that_ranks_well_keeps_most_rows():
    alone = [threshold_alone(*draw, 0.95) for draw in draws(RISKS["ranks well"], 700)]
    taught = [threshold_with_teacher(*draw, np.ones(700, bool), 0.95) for draw in draws(RISKS["ranks well"], 700)]
    assert np.median(taught) < np.median(alone) < 0.25


def test_too_few_labels_accept_nothing_and_say_how_many_more():
    assert check(69).bound.threshold == 0
    assert (check(68).bound.threshold, check(68).bound.more_labels) == (None, 1)
    assert check(0, precision=0.99).bound.more_labels == 333
    assert "38 more labels, so nothing is accepted" in str(check(0, taught=100).bound)
    assert check(70, 2).bound.more_labels > 1


def test_a_stored_check_gives_the_bound_that_it_gave():
    bound = Check.model_validate_json((Path(__file__).parent / "check_format_3.json").read_bytes()).bound
    assert (bound.precision, bound.threshold, bound.accepted, bound.wrong) == (0.8, 0.141651, 71, 6)


def test_more_labels_are_not_promised_to_help_a_model_that_is_wrong():
    bound = check(20, 180).bound
    assert bound.threshold is bound.more_labels is None and "teach it more" in str(bound)


def test_rows_that_need_review_anyway_are_never_accepted():
    rows = [CheckedRow(0.5, "right", 9)] * 300 + [CheckedRow(NEVER, "wrong", 9)] * 100
    for bound in (Check.of(rows, 0.95).bound, Check.of(rows, 0.95).bound_with_teacher(1000, math.inf)):
        assert (bound.threshold, bound.accepted, bound.wrong) == (0, 300, 0)


def test_the_teachers_rows_count_only_if_its_budget_covers_them():
    rows = [CheckedRow(index / 400, "right" if index > 200 and index % 12 else "wrong", 9) for index in range(400)]
    assert Check.of(rows, 0.95).bound_with_teacher(10_000, 9000).accepted > 100
    assert Check.of(rows, 0.95).bound_with_teacher(10_000, 1000).threshold is None


def test_rows_that_the_teacher_cannot_answer_do_not_pass_for_right():
    rows = [CheckedRow(0.9 + index / 1e4, "right" if index % 10 else "wrong", 9) for index in range(100)]
    assert (
        Check.of(rows + [CheckedRow(0.1, "wrong", 9)] * 300, 0.95).bound_with_teacher(10**4, math.inf).accepted == 100
    )
    unanswered = Check.of(rows + [CheckedRow(0.1, "unanswered", 9)] * 300, 0.95)
    assert unanswered.bound_with_teacher(10**4, math.inf).accepted < 30


@pytest.mark.parametrize(("confidence", "length", "count", "applies"), [
    (None, 20, 200, True), (0.4, 20, 200, False), (None, 900, 200, False), (0.4, 900, 2, True),
])  # fmt: skip
def test_a_plainly_different_job_loses_the_bound(confidence, length, count, applies):
    evidence = (Evidence(confidence=confidence or 0.9 + row / 1e4, calibrated=True, fields={}) for row in range(count))
    assert check(200).applies_to([Outcome(evidence=each) for each in evidence], ["a" * length] * count) == applies


def examples(count, **others):
    return [Example(f"line {number}", f"text {number}", {}, **others) for number in range(count)]


def test_no_checked_text_is_taught_in_any_spelling_and_none_counts_twice():
    repeats = [Example("", f" TEXT  {number}", {}) for number in range(200)]
    parts = split([Examples("a", examples(200)), Examples("b", repeats)], 0.95)
    checked = {each.words for each in parts.checked}
    assert len(checked) == len(parts.checked) == 100 and len(parts.taught) == 200
    assert checked.isdisjoint(each.words for each in parts.taught)


def test_a_label_that_cannot_be_taught_is_checked_all_the_same():
    impossible = [Example("", f"other {number}", {}) for number in range(100)]
    parts = split([Examples("a", examples(100), unanswerable=impossible)], 0.95)
    assert 30 < sum(each in impossible for each in parts.checked) < 70
    assert not any(each in impossible for each in parts.taught)


def test_examples_that_are_too_few_to_check_are_all_taught():
    assert len(split([Examples("a", examples(137))], 0.95).taught) == 137


def test_a_field_without_labels_cannot_be_bounded():
    with pytest.raises(StartupError, match="mention no 'total'"):
        split([Examples("a", examples(200, unknown=frozenset({"total"})))], 0.95)
