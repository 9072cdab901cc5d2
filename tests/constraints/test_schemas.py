"""What each keyword lets a model write, and what it does not."""

import json

import pytest

from ferrule.constraints import validation
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError
from ferrule.constraints.steering import Steering
from tests.constraints.harness import spec_of
from tests.support import record

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT4 = "http://json-schema.org/draft-04/schema#"
OPEN = {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": True}

# A schema, texts that must be reachable, and texts that must not.
CASES = {
    "escaped keys": (OPEN, ['{"a": 1, "b": "\\u00e9\\ud83d\\ude00\\/"}'], ['{"a": 1, "\\u0061": "x"}', '{"a": "x"}']),
    "duplicate keys": ({"type": "object", "minProperties": 2}, ['{"a": 1, "b": 2}'], ['{"a": 1, "a": 2}', '{"a": 1}']),
    "lone surrogates": (STRING, ['"a"'], ['"\\ud83d"', '"\\ude00"']),
    "dates": (
        STRING | {"format": "date"},
        ['"2024-02-29"', '"2000-02-29"'],
        ['"2023-02-29"', '"1900-02-29"', '"0000-01-01"'],
    ),
    "leap seconds": (STRING | {"format": "time"}, ['"23:59:59Z"'], ['"12:00:60Z"']),
    "float edges": ({"type": "number", "exclusiveMaximum": 1}, ["0.999"], ["0.99999999999999999999", "1"]),
    "infinity": ({"items": {"type": "number"}}, ["[1e99, -0.5]"], ["[1e999]", f"[{10**60}]"]),
    "huge bounds": ({"type": "number", "minimum": -1.7e308, "maximum": 1e20}, ["1000"], ["1e21"]),
    "x-guidance": (
        {"x-guidance": {"lenient": True}, "type": "array", "items": INTEGER, "uniqueItems": True},
        ["[1, 2]"],
        ["[1, 1]"],
    ),
    "unique strings": (
        {"type": "array", "items": STRING, "uniqueItems": True},
        ['["a", "ab", "b"]'],
        ['["a", "\\u0061"]'],
    ),
    "unique values": (
        {"type": "array", "uniqueItems": True},
        ["[1, true, [1]]"],
        ["[1, 1.0]", '[{"a": 1, "b": 2}, {"b": 2, "a": 1}]'],
    ),
    "contains and unevaluatedItems": (
        {"type": "array", "prefixItems": [INTEGER], "contains": STRING, "unevaluatedItems": False},
        ['[1, "a"]', '[1, "a", "b"]'],
        ["[1]", '[1, "a", 2]'],
    ),
    "oneOf": ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, ["1", "2.5"], ["3", "1.5"]),
    "oneOf of keys": (
        {
            "type": "object",
            "properties": {"a": INTEGER, "b": INTEGER},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        ['{"a": 1}', '{"b": 1}'],
        ['{"a": 1, "b": 1}', "{}"],
    ),
    "not": (STRING | {"not": {"anyOf": [{"pattern": "x"}, {"enum": ["no"]}]}}, ['"yes"', '"not"'], ['"no"', '"axe"']),
    "if": (
        record(a=INTEGER, b=INTEGER)
        | {"if": {"properties": {"a": {"minimum": 5}}}, "then": {"properties": {"b": {"maximum": 0}}}},
        ['{"a": 5, "b": 0}', '{"a": 4, "b": 9}'],
        ['{"a": 5, "b": 9}'],
    ),
    "dependencies": (
        {"$schema": DRAFT4, "type": "object", "properties": {"a": INTEGER, "b": INTEGER}, "dependencies": {"a": ["b"]}},
        ['{"b": 1}', '{"a": 1, "b": 1}'],
        ['{"a": 1}'],
    ),
    "propertyNames": ({"type": "object", "propertyNames": {"maxLength": 2}}, ['{"ab": 1, "c": 2}'], ['{"abc": 1}']),
    "contains": ({"type": "array", "contains": STRING, "maxContains": 1}, ['[1, "a", 2]'], ["[1]", '["a", "b"]']),
    "maxProperties": ({"type": "object", "maxProperties": 1}, ['{"a": 1}'], ['{"a": 1, "b": 2}']),
    "$ref with siblings": (
        {"type": "array", "items": {"$ref": "#", "maxItems": 1}},
        ["[[], [[]]]"],
        ["[[[], []]]"],
    ),
    "draft 4": (
        {
            "$schema": DRAFT4,
            "type": "array",
            "items": [INTEGER | {"minimum": 1, "exclusiveMinimum": True}],
            "additionalItems": False,
        },
        ["[2]", "[]"],
        ["[1]", "[2, 2]"],
    ),
    "unevaluated": (
        {"allOf": [{"properties": {"a": INTEGER}}], "unevaluatedProperties": STRING},
        ['{"a": 1, "b": ""}'],
        ['{"b": 1}'],
    ),
    "only listed keys": ({"type": "object", "properties": {"a": INTEGER}}, ['{"a": 1}', "{}"], ['{"b": 1}']),
    "number or text": ({"anyOf": [{"type": "number"}, STRING]}, ["10", '"XL"'], ["null"]),
    "listed numbers": ({"enum": [1, 1.5, 0.001, 1e-5]}, ["1", "1.0", "1.50", "1e-3", "0.00001", "1e-05"], ["1.2"]),
    "listed integers": ({"anyOf": [INTEGER | {"const": 1}, {"const": 1.5}]}, ["1", "1.5"], ["1.0"]),
    "no properties": ({"type": "object", "properties": {}}, ["{}", '{"Accept": "text/html", "n": [1]}'], ["1"]),
    "optional const": ({"type": "object", "properties": {"a": {"const": 1, "default": 1}}}, ['{"a": 1}', "{}"], []),
    "tags are written": (
        {"anyOf": [{"properties": {"kind": {"const": kind}, "ok": {"const": True}}} for kind in "xy"]},
        ['{"kind": "x"}', '{"kind": "y", "ok": true}'],
        ["{}"],
    ),
    "optional keys in any order": (
        {"properties": dict.fromkeys("abc", INTEGER), "additionalProperties": STRING},
        ['{"c": 1, "a": 1, "b": 1}', '{"x": "", "b": 1, "y": "", "z": "", "a": 1}'],
        ['{"c": 1, "a": 1, "c": 1}', '{"x": "", "a": 1, "x": ""}'],
    ),
    "required keys in their order": (
        {"properties": dict.fromkeys("abcde", INTEGER), "required": ["c", "d"]},
        ['{"b": 1, "a": 1, "c": 1, "d": 1}', '{"c": 1, "d": 1, "b": 1, "e": 1, "a": 1}'],
        ['{"d": 1, "c": 1}', '{"a": 1, "c": 1, "d": 1, "a": 1}', '{"c": 1, "a": 1, "d": 1}'],
    ),
    "more optional keys than the grammar tracks": (
        {"properties": {f"k{index}": INTEGER for index in range(70)}},
        ['{"k69": 1, "k63": 1, "k64": 1, "k0": 1}'],
        ['{"k69": 1, "k69": 1}', '{"k63": 1, "k63": 1}'],
    ),
    "as many as it tracks": (
        {"properties": {f"k{index}": INTEGER for index in range(64)}},
        ['{"k63": 1, "k0": 1}'],
        ['{"k63": 1, "k63": 1}'],
    ),
    "nullable": (
        {
            "prefixItems": [
                INTEGER | {"nullable": True},
                STRING | {"enum": ["a"], "nullable": True},
                {"$ref": "#/$defs/count", "nullable": True},
                {"allOf": [{"$ref": "#/$defs/count"}], "nullable": True},
                INTEGER | {"nullable": False},
            ],
            "$defs": {"count": INTEGER},
        },
        ["[null, null, null, null, 1]", '[1, "a", 1, 1, 1]'],
        ['[1, "a", 1, 1, null]'],
    ),
    "nullable outside OpenAPI": (INTEGER | {"$schema": DRAFT4, "nullable": True}, ["1"], ["null"]),
    "lookbehinds": (
        STRING | {"pattern": r"^(?!-)[a-z.-]{3,40}(?<!-)(?<!\.exe)$"},
        ['"my-bucket"', '"a.ex"', '"a.exes"'],
        ['"bucket-"', '"-bucket"', '"a.exe"'],
    ),
    "fixed separators": (record(a={"type": "array"}), ['{"a": [1, 2]}'], ['{"a":[1,2]}', '{ "a": []}']),
}


@pytest.mark.parametrize("name", CASES)
def test_keywords(harness, name):
    schema, reachable, unreachable = CASES[name]
    compiled = harness.compile(spec_of(schema))
    assert [text for text in reachable + unreachable if harness.can_write(compiled, text)] == reachable
    for text in reachable:
        validation.check(spec_of(schema), text, None)


def test_required_keys_stay_forced_after_an_optional_one_is_passed_over(harness, vocabulary):
    flag = {"type": "boolean"}
    schema = {"type": "object", "properties": dict.fromkeys("abc", flag), "required": ["b", "c"]}
    compiled = harness.compile(spec_of(schema))
    for start, forced in [(b'{"b": true', b', "c": '), (b'{"a": true, "b": true, "c": true', b"}")]:
        matcher = compiled.new_matcher()
        for token in vocabulary.spell(start):
            matcher.consume(token)
        assert matcher.forced_bytes() == forced


def test_a_tool_with_no_properties_gets_no_arguments(harness):
    schema = {"type": "object", "properties": {}, "nullable": True}
    call = harness.compile(spec_of({"format": {"type": "json_schema", "json_schema": schema, "name": "ring"}}, "tags"))
    assert [harness.can_write(call, text) for text in ("{}", '{"a": 1}', "null")] == [True, False, False]


def tagged(kind):
    return record(
        kind={"const": kind}, days={"type": "array", "items": STRING | {"format": "date"}, "uniqueItems": True}
    )


@pytest.mark.parametrize(
    ("schema", "reported"),
    [
        (record(a={"type": "number", "multipleOf": 0.01}, b=STRING | {"pattern": r"^ORD-\d{4}$"}), []),
        ({"oneOf": [tagged("x"), tagged("y"), {"type": "null"}]}, []),
        (record(a={"properties": {"b": INTEGER}}), [("#/properties/a", "properties")]),
        (record(a=STRING | {"format": "date-time"}), [("#/properties/a", "format")]),
        (STRING | {"pattern": r"^\w+$"}, [("#", "pattern")]),
        ({"not": {"type": "array", "uniqueItems": True}}, [("#/not", "uniqueItems")]),
        ({"$schema": DRAFT4, "const": 1}, [("#", "const")]),
        ({"$schema": DRAFT4, "type": "integer", "nullable": True}, [("#", "nullable")]),
    ],
)
def test_narrowings_are_reported_where_they_lose_a_value(harness, schema, reported):
    narrowings = harness.compile(spec_of(schema)).translation.narrowings
    assert [(each.pointer, each.keyword) for each in narrowings] == reported


def test_the_checker_for_stop_strings_takes_texts_in_any_order(harness, vocabulary):
    accepts = Steering(harness.compile(spec_of(r"\d+(,\d+)*", "regex")), vocabulary, "regex", True).checker()
    assert list(map(accepts, ["1", "1,", "1,23", "1,2", "1,2,x", "1,2,x3", "4"])) == [1, 0, 1, 1, 0, 0, 1]


def test_whitespace_options(harness):
    schema = record(a={"type": "array"})
    flexible, compact = (harness.compile(spec_of(schema, whitespace=each)) for each in (FLEXIBLE_WHITESPACE, ""))
    assert harness.can_write(flexible, json.dumps({"a": [1, {}]}, indent=2))
    assert not harness.can_write(flexible, '{"a":' + " " * 21 + "[]}")
    assert harness.can_write(compact, '{"a":[1,2]}') and not harness.can_write(compact, '{"a": []}')
    with pytest.raises(ConstraintError, match="white space"):
        harness.compile(spec_of(schema, whitespace=".*"))


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"enum": []}), "enum at #/properties/a"),
        (record(a=INTEGER | {"minimum": 2, "maximum": 1}), "maximum at #/properties/a"),
        (record(a={"$ref": "#/$defs/absent"}), "absent"),
        ({"$ref": "http://127.0.0.1:9/schema.json"}, "nothing is fetched"),
        (record(a={"$ref": "#"}), "no document is finite"),
        ({"allOf": [{"$ref": "#"}]}, "leads back to itself"),
        (record(a=STRING | {"pattern": r"(a)\1"}), "pattern at #/properties/a"),
        ({"type": "array", "not": {"uniqueItems": True}}, "Narrowed uniqueItems at #/not"),
        ({"type": "text"}, "type at #"),
        ({"minLength": "3"}, "minLength at #"),
        ({"properties": {"a": 3}}, "#/properties/a"),
        ({"properties": {"a": {"required": True}}}, "required at #/properties/a"),
        ({"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "uniqueItems"),
    ],
)
def test_refusals_name_the_keyword_and_its_place(harness, schema, words):
    with pytest.raises(ConstraintError) as caught:
        harness.compile(spec_of(schema))
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("schema", "shortest"),
    [
        (INTEGER | {"minimum": 1000, "multipleOf": 97}, "1067"),
        ({"type": "number", "exclusiveMinimum": -8, "exclusiveMaximum": -7}, "-7.1"),
        (STRING | {"format": "date", "pattern": "^2"}, '"2000-01-01"'),
        ({"type": "object", "minProperties": 3}, '{"": null, "a": null, "b": null}'),
        ({"type": "array", "items": record(a=INTEGER), "minItems": 2, "uniqueItems": True}, '[{"a": 0}, {"a": 1}]'),
        (record(a={"type": ["string", "null"]}), '{"a": null}'),
    ],
)
def test_the_shortest_document(harness, vocabulary, schema, shortest):
    assert vocabulary.decode(harness.compile(spec_of(schema)).shortest.tokens) == shortest


def test_filled_names_what_was_cut_or_made_up(harness):
    schema = record(done=INTEGER, **{"a/b": record(note=STRING)}, count=INTEGER)
    wish = json.dumps({"done": 7, "a/b": {"note": "word " * 50}, "count": 9})
    text, tokens, finish = harness.write(harness.compile(spec_of(schema)), harness.wanting(wish), 30)
    assert (json.loads(text)["done"], json.loads(text)["count"], len(tokens)) == (7, 0, 30)
    assert (finish.reason, finish.filled) == ("length", ("/a~1b/note", "/count"))
