import operator

import pytest

from ferrule.extraction.evaluation.scores import facts
from ferrule.extraction.evaluation.trial import Trial
from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.schema import Schema


def scored(*pairs):
    records = [given if isinstance(given, Outcome) else Outcome(data=given) for _, given in pairs]
    return Trial(Schema({}), [Example("line 1", "text", wanted) for wanted, _ in pairs], records, 1).evaluation()


def test_null_and_empty_lists_state_nothing_but_zero_and_false_do():
    data = {"a": None, "b": [], "c": [" Oslo", "OSLO", None, "Rome"], "d": 0, "e": False}
    assert facts(data, None)[0] == {("c", "oslo"), ("c", "rome"), ("d", "0"), ("e", "false")}


@pytest.mark.parametrize(
    ("one", "other", "are_equal"),
    [
        ({"a": 1}, {"a": 1.0}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": [{"x": 2.0, "y": " Pen", "z": None}]}, {"a": [{"y": "pen", "x": 2}]}, True),
        ({"a": {"x": 1, "y": 2}}, {"a": {"x": 1, "y": 3}}, False),
        ({"a": {"x": 0}}, {"a": {}}, False),
        (["a", "b"], ["B", "A"], True),
        ("yes", "no", False),
        (None, [], True),
    ],
)
def test_which_records_are_equal(one, other, are_equal):
    assert operator.eq(*facts(one, other)) is are_equal


def test_nested_values_count_one_by_one_in_the_items_that_are_most_alike():
    wanted = {"lines": [{"food": "egg", "count": 2}, {"food": "salt", "count": 1}, {"food": "egg", "count": 2}]}
    given = {"lines": [{"food": "salt", "count": 2}, {"food": "Egg", "count": 2}]}
    assert scored((wanted, given)).f1 == pytest.approx(2 * 3 / (6 + 4))


def test_the_figures():
    scores = scored(
        ({"city": "Oslo", "day": None}, {"city": "oslo", "day": None}),
        ({"city": "Rome", "day": None}, {"city": "Rome", "day": "Rome"}),
        ({"city": "Bern", "day": "today"}, Outcome(error="too long")),
    )
    assert (scores.f1, scores.records_right, scores.absent_but_filled) == pytest.approx((4 / 7, 1 / 3, 1 / 2))


def test_a_failed_record_is_wrong_even_where_nothing_was_wanted():
    scores = scored(({"a": None}, Outcome(error="too long")), ({"a": None}, {"a": None}))
    assert (scores.f1, scores.records_right, scores.absent_but_filled) == (None, 0.5, 0)
