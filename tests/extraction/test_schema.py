"""Fields that are left out of an answer come back, and only where that is sound."""

import json

import pytest

from ferrule import Refusal
from ferrule.extraction.components.guesses import without_rambling, without_repeats
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema
from ferrule.extraction.short_schema import schema_of_fields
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
    schema, text = Schema(SCHEMA), "Monday in Oslo"
    data = {"city": "Oslo", "day": "Monday", "tags": [], "some": [1], "team": "a"}
    sparse = schema.sparse(data, schema.fields)
    assert list(sparse) == ["some", "team", "city", "day"]
    assert json.dumps(schema.whole(sparse, schema.fields)) == json.dumps(data)
    harness = Harness(vocabulary)
    compiled = harness.compile(spec_of(schema.asked(schema.fields, True, True), quotable=(text,)))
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
    assert Schema(record(a=field)).fields["a"].labels == labels


@pytest.mark.parametrize(
    "limit", [{"not": {"const": "early"}}, {"allOf": [{"enum": ["late"]}, True]}, {"maxLength": 4}]
)
def test_the_encoder_is_offered_no_label_that_the_schema_may_rule_out(limit):
    assert Schema(record(a={"enum": ["early", "late"]} | limit)).fields["a"].choices == ()


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA | {"if": {"required": ["city"]}, "then": {"required": ["day"]}},
        record(child={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        {"type": "array", "items": SCHEMA["properties"]["city"]},
    ],
)
def test_a_schema_whose_fields_are_entangled_is_asked_whole(schema):
    assert Schema(schema).asked((), True, True) == schema


def test_a_list_may_say_that_its_quotes_repeat():
    lists = record(a={"type": "array", "items": QUOTE}, b={"type": "array", "items": QUOTE, "uniqueItems": False})
    assert [each["uniqueItems"] for each in Schema(lists).asked(["a", "b"], False, True)["properties"].values()] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "doubtful", "day"), [("Oslo", 0.3, None), ("Oslo or Oslo", 0.3, "Oslo"), ("Oslo", 0.92, "Oslo")]
)
def test_a_doubtful_repeat_is_emptied(text, doubtful, day):
    found = Record.of({"day": "Oslo", "city": "Oslo"}, 0.1, "", {("day",): doubtful, ("city",): 0.95})
    assert without_repeats(found, text, Schema(SCHEMA)).data == {"day": day, "city": "Oslo"}


@pytest.mark.parametrize(("least", "kept"), [(0, "ab"), (3, "abcd")])
def test_a_list_of_quotes_ends_before_an_unlikely_one_if_it_may(least, kept):
    scores = {("names", index): score for index, score in enumerate([0.1, 0.6, 0.1, 0.9])}
    schema = Schema(record(names={"type": "array", "items": QUOTE, "minItems": least}))
    assert without_rambling(Record.of({"names": list("abcd")}, 1, "", scores), schema).data == {"names": list(kept)}


@pytest.mark.parametrize(
    ("more", "is_quoted"),
    [({}, True), ({"type": ["string", "null"]}, True), ({"x-parse": False}, False), ({"enum": ["2024-01-02"]}, False)],
)
def test_an_ordinary_date_is_quoted(more, is_quoted):
    schema = Schema(record(lines={"type": "array", "items": record(day={"type": "string", "format": "date"} | more)}))
    data = schema.parsing.parsed({"lines": [{"day": "19/02/2018"}]}, "On 19/02/2018").data
    assert data["lines"][0]["day"] == ("2018-02-19" if is_quoted else "19/02/2018")


def test_a_schema_on_one_line():
    schema = schema_of_fields(
        "customer, order number?, total: amount, team: billing | delivery, tags: [a|b], names: []"
    )
    fields = Schema(schema).fields
    assert list(fields) == ["customer", "order number", "total", "team", "tags", "names"]
    assert [field.empty for field in fields.values()] == [(), (None,), (), (), ([],), ([],)]
    assert [field.choices or field.holds_quotes for field in fields.values()] == [
        *[True] * 3,
        ("billing", "delivery"),
        ("a", "b"),
        True,
    ]
    assert schema["properties"]["total"]["x-parse"] == "amount"


@pytest.mark.parametrize("line", ["", " , ", "a, a", "a: money", "tags: [a, b]", ": date", "a: b|"])
def test_a_wrong_line_is_refused(line):
    with pytest.raises(Refusal, match=r"^fields: "):
        schema_of_fields(line)
