"""A number can be written just if its schema allows it, and one that runs on is never passed off as an answer."""

import json
import random

import pytest

from ferrule.constraints import validation
from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import Refusal
from tests.constraints.harness import spec_of
from tests.constraints.random_schemas import judge
from tests.support import record

NUMBER = {"type": "number"}
BOUNDS = [-1e20, -100, -7.5, -1, -1e-4, 0, 0, 1e-9, 0.05, 0.5, 1, 20.5, 1000, 2.5e6, 1e30]
STEPS = [1e-8, 0.001, 0.01, 0.05, 0.1, 0.25, 1, 2.5, 3, 1000]


def random_number_schema(rng):
    low, high = sorted(rng.sample(BOUNDS, 2))
    keywords = [
        (rng.choice(["minimum", "exclusiveMinimum"]), low),
        (rng.choice(["maximum", "exclusiveMaximum"]), high),
        ("multipleOf", rng.choice(STEPS)),
    ]
    return {"type": rng.choice(["number", "number", "integer"])} | dict(rng.sample(keywords, rng.randint(1, 3)))


def random_number(rng, schema):
    sign, whole = rng.choice(["", "", "-"]), rng.choice([0, 0, rng.randrange(25), 3 * rng.randrange(1000), 3 * 10**6])
    if schema["type"] == "integer":
        return str(int(f"{sign}{whole}"))
    if rng.random() < 0.3:
        fraction = "" if "multipleOf" in schema else rng.choice(["", ".5", ".025"])
        exponent = rng.choice(["e-9", "e-05", "E-3", "e-1", "e1", "e+3", "E6", "e23"])
        return f"{sign}{rng.randint(1, 9)}{fraction}{exponent}"
    text = f"{whole}{rng.choice(['', '.0', '.5', '.50', '.25', '.07', '.99', '.001', '.00003'])}"
    return sign * bool(float(text)) + text


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.full
def test_a_number_is_writable_just_if_it_is_valid(harness, batch):
    verdicts = []
    for seed in range(40 * batch, 40 * batch + 40):
        rng = random.Random(seed)
        schema = random_number_schema(rng)
        is_valid = {text: judge(schema)(json.loads(text)) for text in (random_number(rng, schema) for _ in range(40))}
        try:
            compiled = harness.compile(spec_of(schema))
        except ConstraintError:
            assert not any(is_valid.values()), schema
            continue
        for text, expected in is_valid.items():
            assert harness.reaches(compiled, text) == expected, (schema, text)
        verdicts += is_valid.values()
    assert min(verdicts.count(True), verdicts.count(False)) > 200


@pytest.mark.parametrize(
    ("step", "right", "wrong"),
    [(0.01, "19.99", "19.995"), (0.1, "0.3", "0.35"), (1e-8, "7e-8", "7e-9"), (1.1, "3.3", "3.4")],
)
def test_the_final_check_divides_decimals(step, right, wrong):
    inner = {"$schema": "http://json-schema.org/draft-07/schema#", "multipleOf": step}
    spec = spec_of(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", "items": {"$ref": "#"}, "allOf": [inner]}
    )
    validation.check(spec, f"[{right}]", None)
    with pytest.raises(ConstraintError, match="multipleOf"):
        validation.check(spec, f"[{wrong}]", None)


@pytest.mark.parametrize(
    ("keywords", "wish"), [({"multipleOf": 0.01}, "3.333"), ({"maximum": 100}, "100.5"), ({"minimum": 0.5}, "0.3")]
)
def test_no_exponent_rescues_digits_that_are_not_allowed(harness, keywords, wish):
    compiled = harness.compile(spec_of(NUMBER | keywords))
    assert not any(harness.reaches(compiled, wish + exponent) for exponent in ("", "e1", "e-1"))


@pytest.mark.parametrize(
    ("schema", "start", "digit"),
    [
        (NUMBER, "3.", "0"),
        (NUMBER, "1", "0"),
        (NUMBER, "0.", "3"),
        ({"type": "integer", "minimum": 0}, "1", "0"),
        (NUMBER | {"exclusiveMinimum": 0}, "0.", "0"),
        (NUMBER | {"exclusiveMinimum": 1}, "1.", "0"),
    ],
)
def test_a_number_that_runs_on_closes_the_answer_early(harness, schema, start, digit):
    spec = spec_of(record(a=schema))
    compiled, model = harness.compile(spec), harness.wanting('{"a": ' + start + digit * 500)
    text, _, finish = harness.write(compiled, model, 300)
    validation.check(spec, text, None)
    assert (finish.reason, finish.filled, len(text) < 100) == ("length", ("/a",), True)
    with pytest.raises(Refusal, match="runs on"):
        harness.write(compiled, model, 300, may_close=False)


@pytest.mark.parametrize(("wish", "written"), [("8", "8e-1"), ("9.5", "9.5e-1"), ("8e-5", "8e-5")])
def test_a_model_that_stops_at_digits_which_need_an_exponent_gets_the_nearest(harness, wish, written):
    compiled = harness.compile(spec_of(record(a=NUMBER | {"minimum": 0, "maximum": 1})))
    text, _, finish = harness.write(compiled, harness.wanting(f'{{"a": {wish}}}'), 300)
    ending = ("stop", None) if wish == written else ("length", ("/a",))
    assert (text, (finish.reason, finish.filled)) == (f'{{"a": {written}}}', ending)


def test_unless_closing_is_asked_for_no_exponent_is_made_up(harness):
    compiled = harness.compile(spec_of(record(a=NUMBER | {"minimum": 0, "maximum": 1})))
    assert harness.write(compiled, harness.wanting('{"a": 8e-5}'), 300, may_close=False)[0] == '{"a": 8e-5}'
    with pytest.raises(Refusal, match=r"wrote 7\.5, which is out of bounds"):
        harness.write(compiled, harness.wanting('{"a": 7.5}'), 300, may_close=False)


def test_a_number_that_is_the_whole_answer_cannot_run_on_either(harness):
    finish = harness.write(harness.compile(spec_of(NUMBER)), harness.wanting("3." + "0" * 500), 300)[2]
    assert (finish.reason, finish.filled) == ("length", ("",))


@pytest.mark.parametrize(
    ("schema", "text"),
    [({"type": "integer"}, 2**256 - 1), (NUMBER, 10**21), (NUMBER, "1." + "0" * 18), ({"minimum": 1e40}, 10**41)],
)
def test_long_numbers_that_people_mean_end_well(harness, schema, text):
    assert harness.can_write(harness.compile(spec_of(schema)), str(text))
