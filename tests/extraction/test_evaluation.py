import random

import pytest

from ferrule.extraction.evaluation.trial import Trial, cautions
from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Evidence, Outcome
from ferrule.extraction.schema import Schema
from tests.scripted_answers import SCHEMA, trip
from tests.support import record


def answer(data, confidence=None):
    evidence = None if confidence is None else Evidence(confidence=confidence, calibrated=True, fields={})
    return Outcome(data=data, evidence=evidence)


def trial(pairs, schema=SCHEMA):
    examples = [Example(f"line {number}", "text", wanted) for number, (wanted, _) in enumerate(pairs, 1)]
    return Trial(Schema(schema), examples, [given for _, given in pairs], 2.0)


def outcomes(*pairs):
    """Each is a confidence, and whether its record is right."""
    return trial([(trip(), answer(trip(sky="sun" if is_right else "rain"), each)) for each, is_right in pairs])


def test_the_figures_of_each_field():
    result = trial(
        [
            (trip("Oslo", "today"), answer(trip("Oslo", "today"))),
            (trip("Rome"), answer(trip("Rome", "Rome"))),
            (trip("Bern"), answer(trip("Graz"))),
            (trip("Linz"), Outcome(error="too long")),
        ]
    ).evaluation()
    city, day = result.fields["city"], result.fields["day"]
    assert (city["values"], city["precision"], city["recall"], city["f1"]) == pytest.approx((4, 2 / 3, 1 / 2, 4 / 7))
    assert (day["precision"], day["recall"], day["absent_but_filled"]) == pytest.approx((1 / 2, 1, 1 / 3))
    assert (result.records_right, result.failed, result.speed["rows_per_second"]) == (0.25, 0.25, 2)
    assert (result.auroc, result.calibrated, result.kept, city["absent_but_filled"]) == (None, None, [], None)
    assert [(each["place"], each["error"]) for each in result.wrong][1:] == [("line 3", None), ("line 4", "too long")]


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_equal_those_counted_row_by_row(seed):
    pick = random.Random(seed).choice

    def any_trip():
        return trip(pick([None, "Oslo"]), pick([None, None, "today", "Oslo"]))

    made = trial([(any_trip(), answer(any_trip(), pick([0, 0.2, 0.5, 0.9, 1]))) for _ in range(60)])
    result, stated = made.evaluation(), sum(len(mark.wanted) + len(mark.given) for mark in made.marks)
    assert result.f1 == pytest.approx(2 * sum(len(mark.wanted & mark.given) for mark in made.marks) / stated)
    right, wrong = (
        [each for each, mark in zip(made.confidences, made.marks, strict=True) if mark.is_right is side]
        for side in (True, False)
    )
    wins = [(one > other) + (one == other) / 2 for one in right for other in wrong]
    assert result.auroc == pytest.approx(sum(wins) / len(wins))


def test_an_interval_is_seeded_and_as_wide_as_theory_says():
    first, second = (outcomes(*[(0.5, row < 300) for row in range(400)]).evaluation() for _ in range(2))
    half = 1.96 * (0.75 * 0.25 / 400) ** 0.5
    assert first.intervals["records_right"] == pytest.approx([0.75 - half, 0.75 + half], abs=0.006)
    assert first.intervals == second.intervals


def test_a_paired_interval_sees_a_gain_that_separate_ones_would_hide():
    first, second = (outcomes(*[(0.5, row < right) for row in range(100)]) for right in (50, 58))
    assert first.evaluation().intervals["records_right"][1] > second.evaluation().intervals["records_right"][0]
    gain = second.gain_over(first)
    assert (gain["records_right"], gain["rows_won"], gain["rows_lost"]) == pytest.approx((0.08, 8, 0))
    assert gain["intervals"]["records_right"][0] > 0 and gain["fields"]["sky"]["intervals"]["f1"][0] > 0


def test_rows_that_tie_are_kept_together_and_calibration_is_by_band():
    result = outcomes((1, True), (0.9, True), (0.9, False), (0.3, False)).evaluation()
    assert [tuple(each.values()) for each in result.kept] == [(0.3, 1, 0.5), (0.9, 0.75, 2 / 3), (1, 0.25, 1)]
    assert [(each["band"], each["rows"]) for each in result.calibration] == [([0.3, 0.4], 1), ([0.9, 1], 3)]
    assert result.calibration_error == pytest.approx((0.3 + 2.8 - 2) / 4)


def test_the_commonest_confusions():
    pairs = [(trip("Oslo", sky="snow"), answer(trip(day="oslo", sky="rain")))] * 2
    pairs += [(trip("Oslo"), answer(trip("Oslo", "Oslo"))), (trip("Rome"), Outcome(error="too long"))]
    assert trial(pairs).evaluation().confusions == [
        {"kind": "field", "wanted": "city", "given": "day", "count": 3},
        {"kind": "label", "field": "sky", "wanted": "snow", "given": "rain", "count": 2},
    ]


@pytest.mark.parametrize(
    ("schema", "wanted", "given", "line"),
    [
        ({"enum": ["Yes", "No"]}, "Yes", "No", '(record): "Yes" taken for "No"'),
        (record(a={"type": "array", "items": {"enum": [1, 2, 3]}}), {"a": [1, 2]}, {"a": [3, 1]}, "a: 2 taken for 3"),
        (record(a={"type": ["boolean", "null"]}), {"a": None}, {"a": False}, "a: null taken for false"),
    ],
)
def test_labels_of_other_shapes(schema, wanted, given, line):
    assert line in str(trial([(wanted, answer(given))], schema).evaluation())


def test_records_that_state_nothing():
    result = trial([({}, answer({}, 0.9))], {"type": "object"}).evaluation()
    assert (result.f1, result.records_right, result.auroc) == (None, 1, None) and "Records right" in str(result)


def test_cautions():
    labelled = [Example(f"line {number}", f"Text {number}", None) for number in range(30)]
    assert cautions(labelled, [Example("line 1", "Other", None)]) == []
    seen, modelled = cautions([*labelled, Example("line 31", "x", None, "big")], [Example("", "text  7", None)])
    assert "1 of the 31 test texts, from line 7" in seen and "model-labelled (big)" in modelled
