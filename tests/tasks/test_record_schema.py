"""Fields that are left out of an answer come back, and only where that is sound."""

import json

import pytest

from ferrule.tasks.evidence import Certainty
from ferrule.tasks.record_schema import RecordSchema
from ferrule.tasks.repeats import without_repeats
from tests.constraints.harness import Harness, spec_of
from tests.support import record

QUOTE = {"type": "string", "x-quote": True}
MAYBE = {"anyOf": [QUOTE, {"type": "null"}]}
SCHEMA = record(
    city=MAYBE,
    day=MAYBE,
    tags={"type": "array", "items": QUOTE},
    some={"type": "array", "minItems": 1},
    team={"$ref": "#/$defs/team"},
) | {"$defs": {"team": {"enum": ["a", "b"]}}}


def test_a_sparse_answer_lacks_the_empty_fields_and_becomes_whole_again(vocabulary):
    schema, text = RecordSchema(SCHEMA), "Monday in Oslo"
    data = {"city": "Oslo", "day": "Monday", "tags": [], "some": [1], "team": "a"}
    sparse = schema.sparse(data, text, ())
    assert list(sparse) == ["some", "team", "city", "day"]
    assert json.dumps(schema.whole(sparse)) == json.dumps(data)
    harness = Harness(vocabulary)
    compiled = harness.compile(spec_of(schema.asked((), True, True), quotable=(text,)))
    assert harness.can_write(compiled, json.dumps(sparse))


@pytest.mark.parametrize(
    ("field", "labels"),
    [
        ({"type": "string", "enum": ["a", "b"]}, ("a", "b")),
        ({"anyOf": [{"const": 1}, {"type": "boolean"}, {"type": "null"}]}, (1, True, False, None)),
        ({"anyOf": [{"enum": ["a"]}, {"type": "string"}]}, ()),
        (QUOTE | {"enum": ["a", "b"]}, ()),
        (True, ()),
    ],
)
def test_labels_are_all_of_a_fields_values(field, labels):
    assert RecordSchema(record(a=field)).fields["a"].labels == labels


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA | {"if": {"required": ["city"]}, "then": {"required": ["day"]}},
        record(child={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        {"type": "array", "items": SCHEMA["properties"]["city"]},
    ],
)
def test_a_schema_whose_fields_are_entangled_is_asked_whole(schema):
    assert RecordSchema(schema).asked((), True, True) == schema


def test_a_list_may_say_that_its_quotes_repeat():
    lists = record(a={"type": "array", "items": QUOTE}, b={"type": "array", "items": QUOTE, "uniqueItems": False})
    assert [each["uniqueItems"] for each in RecordSchema(lists).asked((), False, True)["properties"].values()] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "doubtful", "day"), [("Oslo", 0.3, None), ("Oslo or Oslo", 0.3, "Oslo"), ("Oslo", 0.92, "Oslo")]
)
def test_a_doubtful_repeat_is_emptied(text, doubtful, day):
    certainty = Certainty(0.1, {"day": doubtful, "city": 0.95}, 1)
    data, _ = without_repeats({"day": "Oslo", "city": "Oslo"}, certainty, text, RecordSchema(SCHEMA))
    assert data == {"day": day, "city": "Oslo"}


def test_a_field_with_a_pattern_is_not_pushed_toward_null():
    schema = record(
        order={"anyOf": [QUOTE | {"pattern": "^ORD"}, {"type": "null"}]},
        home=record(zip=QUOTE | {"pattern": "1"}, city=MAYBE),
    )
    assert RecordSchema(schema).keys_without_pattern() == ["home", "city"]
