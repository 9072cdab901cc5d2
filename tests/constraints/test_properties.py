"""Random schemas, logits and budgets: every answer is valid and within its budget, and no value is lost in silence."""

import json
import random

import pytest

from ferrule.constraints import validation
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError
from tests.constraints.harness import spec_of
from tests.constraints.random_schemas import judge, orderings, random_schema, random_value

# A narrowing of one of these keywords excuses only a document that holds a value of its type.
CONCERNS = {
    **dict.fromkeys(["format", "pattern"], str),
    **dict.fromkeys(["items", "contains", "uniqueItems", "unevaluatedItems"], list),
    **dict.fromkeys(["properties", "additionalProperties", "patternProperties", "unevaluatedProperties"], dict),
    "propertyNames": dict,
    "enum": list | dict,
}


def valid_values(schema, rng):
    values = {json.dumps(value): value for value in (random_value(rng) for _ in range(150))}
    return list(filter(judge(schema), values.values()))


def parts(value):
    members = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    return [value, *(part for member in members for part in parts(member))]


@pytest.mark.parametrize("batch", range(8))
@pytest.mark.full
def test_a_valid_value_is_writable_or_covered_by_a_reported_narrowing(harness, batch):
    unexcused = 0
    for seed in range(60 * batch, 60 * batch + 60):
        rng = random.Random(seed)
        schema = random_schema(rng, 2)
        values = valid_values(schema, rng)
        try:
            compiled = harness.compile(spec_of(schema, for_pydantic=rng.random() < 0.5))
        except ConstraintError as error:
            assert "Narrowed" in str(error) or not values, (seed, schema, values[0])
            continue
        excused = tuple(CONCERNS.get(each.keyword, object) for each in compiled.translation.narrowings)
        for value in rng.sample(values, min(len(values), 25)):
            if not any(isinstance(part, excused) for part in parts(value)):
                unexcused += 1
                assert any(harness.reaches(compiled, as_written(each)) for each in orderings(value)), (
                    seed,
                    schema,
                    value,
                )
    assert unexcused > 150


def as_written(value):
    """An integer has no exponent."""
    return json.dumps(value, ensure_ascii=False).replace("1.5e+22", str(15 * 10**21))


@pytest.mark.parametrize("batch", range(8))
@pytest.mark.full
def test_every_answer_is_valid_and_within_its_budget(harness, batch):
    endings = []
    for seed in range(50 * batch, 50 * batch + 50):
        rng = random.Random(seed)
        schema = random_schema(rng, 2)
        spec = spec_of(
            schema, for_pydantic=rng.random() < 0.5, whitespace=rng.choice([None, None, "", FLEXIBLE_WHITESPACE])
        )
        try:
            compiled = harness.compile(spec)
        except ConstraintError as error:
            assert "allows no value" in str(error) or "no document is finite" in str(error), (seed, schema)
            assert "Narrowed" in str(error) or not valid_values(schema, rng), (seed, schema)
            continue
        for spare in (0, rng.randint(1, 12), 50):
            budget = len(compiled.shortest.tokens) + spare
            text, tokens, finish = harness.write(compiled, harness.noise(seed + spare), budget)
            assert len(tokens) <= budget
            assert judge(schema)(json.loads(text)), (seed, schema, text)
            validation.check(spec, text, None)
            assert (finish.reason == "length") == (finish.filled is not None)
            endings.append(finish.reason)
            if finish.reason == "stop" and spare == 50:
                closing, plain = (
                    harness.write(compiled, harness.noise(seed + spare), 5000, each) for each in (True, False)
                )
                assert closing == plain == (text, tokens, finish)
    assert endings.count("stop") > 20 and endings.count("length") > 10


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("regex", pattern)
        for pattern in [r"[a-z]+@\w+\.(com|org)", "(é|😀){3,}x", r"(?=.*\d)(?=.*[A-Z]).{6,9}", r"\s*\S"]
    ]
    + [("choice", ["yes", "yes, and more", "みどり", ""])],
)
def test_regexes_and_choices_close_too(harness, kind, value):
    spec = spec_of(value, kind)
    compiled = harness.compile(spec)
    for seed in range(30):
        budget = len(compiled.shortest.tokens) + 1 + seed % 7
        text, tokens, _ = harness.write(compiled, harness.noise(seed), budget)
        validation.check(spec, text, None)
        assert len(tokens) <= budget
