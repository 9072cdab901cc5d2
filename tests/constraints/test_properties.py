"""Random schemas, logits and budgets: every answer is valid and within its budget."""

import json
import random

import jsonschema
import pytest

from ferrule.constraints import validation
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError
from tests.constraints.harness import spec_of

NAMES = ["a", "b", "ab", 'q"', "é"]
PATTERNS = ["^a+$", "b", r"^\d{2,3}-\w$", r"^\S+\W$", "^(?!a).", "[é😀]", r"\bb\b", r'^["\\\n]+$', "^.{3}$"]
CONSTANTS = [None, True, False, 0, 1, -2.5, 10, "", "a", "ab", "é\n", [], [1, "a"], {"a": [True]}]


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    def children():
        return [child() for _ in range(rng.randint(1, 3))]

    def some(options, most=3):
        return rng.sample(options, rng.randint(1, most))

    def count():
        return rng.randint(0, 4)

    def bound():
        return rng.choice([-100, -1, 0, 0.25, 1, 7, 1000])

    by_type = {
        "string": {"minLength": count, "maxLength": count, "pattern": lambda: rng.choice(PATTERNS)}
        | {"format": lambda: rng.choice(["date", "time", "email", "uuid", "ipv6", "uri"])},
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": lambda: rng.choice([2, 97, 0.5, 0.01])},
        "array": dict.fromkeys(["items", "contains", "unevaluatedItems"], child)
        | dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], count)
        | {"prefixItems": children, "uniqueItems": lambda: True},
        "object": dict.fromkeys(["additionalProperties", "propertyNames", "unevaluatedProperties"], child)
        | dict.fromkeys(["minProperties", "maxProperties"], count)
        | dict.fromkeys(["properties", "dependentSchemas"], lambda: {name: child() for name in some(NAMES)})
        | {"required": lambda: some(NAMES, 2), "patternProperties": lambda: {rng.choice(PATTERNS): child()}}
        | {"dependentRequired": lambda: {rng.choice(NAMES): some(NAMES, 2)}},
    }
    if depth < 0 or rng.random() < 0.1:
        return rng.choice(
            [True, False, {"type": ["boolean", "null"]}, {"type": "integer"}, {"enum": some(CONSTANTS, 5)}]
        )
    kind = rng.choice([*by_type, "object", "array"])
    schema = {keyword: by_type[kind][keyword]() for keyword in some(list(by_type[kind]), 3)}
    if rng.random() < 0.85:
        schema["type"] = "integer" if kind == "number" and rng.random() < 0.5 else kind
    if kind == "array" and rng.random() < 0.1:
        schema["items"] = {"$ref": "#"}
    logic = [{each: children} for each in ("anyOf", "oneOf", "allOf")] + [{"not": child}]
    logic.append(dict.fromkeys(["if", "then", "else"], child))
    if depth and rng.random() < 0.5:
        schema = (schema if rng.random() < 0.5 else {}) | {key: make() for key, make in rng.choice(logic).items()}
    return schema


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
            continue
        for spare in (0, rng.randint(1, 12), 50):
            budget = len(compiled.shortest.tokens) + spare
            text, tokens, finish = harness.write(compiled, harness.noise(seed + spare), budget)
            assert len(tokens) <= budget
            assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(text)), (seed, schema, text)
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
