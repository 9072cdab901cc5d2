import random

import pytest

from ferrule import Extraction
from ferrule.tasks.calibration import fit_curve
from ferrule.tasks.evidence import SpanFinder, certainty_of
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}


def test_each_token_counts_for_the_field_that_it_decides():
    pieces = [("<think>", 0.1), ('{"', 0.9), ("é", 0.5), ('":', 1), (' "', 0.8), ("}{", 0.5), ('",', 0.5)]
    pieces += [(' "', 1), ("n", 1), ('":', 1), (" 4", 0.25), ("}", 0.5)]
    answer = "".join(piece for piece, _ in pieces[1:])
    certainty = certainty_of(answer, [(len(piece.encode()), prob) for piece, prob in pieces])
    assert certainty.written == pytest.approx({"é": 0.5 * 0.8 * 0.5 * 0.5, "n": 0.25 * 0.5})
    assert certainty.whole == pytest.approx(0.9 * 0.1 * 0.125)
    assert certainty.of_field("absent") == pytest.approx(0.9 * 0.5 * 0.5)


@pytest.mark.parametrize("answer", ["{}", "{ }", '["a"]', "7"])
def test_an_answer_without_fields_has_only_a_whole(answer):
    certainty = certainty_of(answer, [(len(answer), 0.5)])
    assert (certainty.whole, certainty.written) == (0.5, {})


def test_spans_are_whole_words_and_repeats_get_their_own():
    assert SpanFinder("😀 Parisian Paris, Paris").spans(["Paris"] * 3 + ["isia"]) == (
        (11, 16),
        (18, 23),
        (11, 16),
        (5, 9),
    )


def test_calibration_finds_the_true_chance_and_stays_finite():
    rng = random.Random(0)
    outcomes = [(sure, rng.random() < sure**4) for sure in (rng.random() ** 0.2 for _ in range(3000))]
    assert fit_curve(outcomes)(0.9) == pytest.approx(0.9**4, abs=0.05)
    assert 0.9 < fit_curve([(0.9, True)] * 30)(0.9) < 0.999


def test_confidence_stays_below_what_few_right_answers_bear_out():
    curve = fit_curve([(0.6, True)] * 4 + [(0.01, False)] * 40)
    assert curve(0.9) < curve(0.99) < 5 / 6


def test_details_come_with_each_record(random_llm):
    schema = record(
        name=QUOTE | {"pattern": "^Z"},
        items={
            "type": "array",
            "minItems": 1,
            "maxItems": 1,
            "items": record(id=QUOTE | {"pattern": "^[0-9]+$"}, kind={"const": "is"}),
        },
    )
    found, failed = random_llm.extract(["Zoë is 41", ""], schema, details=True, use_tqdm=False)
    assert isinstance(found, Extraction) and not failed and not found.calibrated and 0 < found.confidence <= 1
    assert found.fields["items"].spans == ((7, 9),)
    assert found.fields["name"].spans == ((0, len(found.value["name"])),)
