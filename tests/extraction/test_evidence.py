import random

import pytest

from ferrule import Extraction
from ferrule.extraction.calibration import fit_curve
from ferrule.extraction.certainty import scores_of
from ferrule.extraction.locating import locate, with_every_mention
from ferrule.extraction.record import leaves
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}


def test_each_token_counts_for_the_field_that_it_decides():
    pieces = [("<think>", 0.1), ('{"', 0.9), ("é", 0.5), ('":', 1), (' "', 0.8), ("}{", 0.5), ('",', 0.5)]
    pieces += [(' "', 1), ("n", 1), ('":', 1), (" 4", 0.25), ("}", 0.5)]
    answer = "".join(piece for piece, _ in pieces[1:])
    scores, left_out = scores_of(answer, [(len(piece.encode()), prob) for piece, prob in pieces])
    assert scores == pytest.approx({("é",): 0.5 * 0.8 * 0.5 * 0.5, ("n",): 0.25 * 0.5, (): 0.9 * 0.1 * 0.125})
    assert left_out == pytest.approx(0.9 * 0.5 * 0.5)


@pytest.mark.parametrize("answer", ["{}", "{ }", '["a"]', "7"])
def test_an_answer_without_fields_has_only_a_whole(answer):
    assert scores_of(answer, [(len(answer), 0.5)])[0][()] == 0.5


def test_each_nested_value_has_the_probability_of_its_own_tokens():
    pieces = [
        ('{"a": [{', 1),
        ('"b": "]\\""', 0.5),
        (', "c": [', 1),
        ("1", 0.8),
        (", 2", 0.25),
        ("]}, {", 1),
        ("}]}", 1),
    ]
    scores, _ = scores_of("".join(piece for piece, _ in pieces), [(len(piece), prob) for piece, prob in pieces])
    assert [scores[path] for path in (("a", 0, "c"), ("a", 1), ("a",))] == pytest.approx([0.2, 1, 0.1])


@pytest.mark.parametrize(
    ("text", "data", "starts"),
    [
        ("😀 Parisian Paris, Paris", ["Paris", "Paris", "Paris", "isia"], [11, 18, 11, 5]),
        ("Ship to 18 York Street, York.", {"city": "York", "street": "18 York Street"}, [24, 8]),
        ("Tea and more\n2 eggs\nTea, 2 cups", {"lines": [{"item": "Tea", "count": "2", "unit": "cups"}]}, [20, 25, 27]),
    ],
    ids=["whole words and repeats", "inside a longer quote", "beside its item"],
)
def test_where_quotes_stand(text, data, starts):
    spans = locate(text, leaves(data))
    assert [spans[path][0][0] for path, _ in leaves(data)] == starts


def test_a_listed_quote_has_every_mention_that_no_other_has():
    text, data = "Ada called Ada Lowe. Ring Ada, or Bo or Bo.", {"names": ["Ada", "Ada Lowe"], "one": "Bo"}
    spans = with_every_mention(text, locate(text, leaves(data)))
    assert spans == {("names", 0): ((0, 3), (26, 29)), ("names", 1): ((11, 19),), ("one",): ((34, 36),)}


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
    assert [(each.path, each.spans) for each in found.values[1:]] == [
        (("items", 0, "id"), ((7, 9),)),
        (("items", 0, "kind"), ()),
    ]
    assert found.fields["name"].spans == ((0, len(found.value["name"])),)
