"""Closing documents that are deep, or whose items must all differ."""

import json
from functools import reduce

import pytest

from ferrule.constraints.schema import filler
from ferrule.constraints.schema.narrowing import narrow
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.prefix import MAX_DEPTH, Prefix
from tests.constraints.harness import spec_of
from tests.support import record

DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
WRAPPERS = {
    "array": lambda inner: {"type": "array", "items": inner, "minItems": 1, "maxItems": 1},
    "unique": lambda inner: {"type": "array", "items": inner, "minItems": 1, "maxItems": 2, "uniqueItems": True},
    "object": lambda inner: record(a=inner),
}


def nested(wrap, levels):
    return reduce(lambda inner, _: wrap(inner), range(levels), DIGIT)


def close(schema, text):
    fill = narrow(schema, True, " ").filler.close(reduce(Prefix.feed, text, Prefix()))
    return fill and text + fill.text


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_deepest_answer_can_be_written(harness, kind):
    opening, closing = ('{"a": ', "}") if kind == "object" else "[]"
    compiled = harness.compile(spec_of(nested(WRAPPERS[kind], MAX_DEPTH)))
    assert harness.can_write(compiled, opening * MAX_DEPTH + "7" + closing * MAX_DEPTH)


def test_a_deep_item_is_told_apart_from_its_twin():
    inner, schema = MAX_DEPTH - 1, WRAPPERS["unique"](nested(WRAPPERS["array"], MAX_DEPTH - 1))
    first = "[" * inner + "0" + "]" * inner
    assert close(schema, f"[{first}, " + "[" * inner) == f"[{first}, {first.replace('0', '1')}]"


def test_a_deep_union_is_not_checked_once_for_each_path():
    branches = [record(next={"$ref": "#"}, kind={"const": kind}) for kind in "ab"]
    text = '{"next": ' * 90 + "null" + ', "kind": "b"}' * 89
    assert json.loads(close({"anyOf": [*branches, {"type": "null"}]}, text))["next"]["kind"] == "b"


@pytest.mark.parametrize("kind", WRAPPERS)
def test_closing_in_stretches_gives_the_same_text(harness, monkeypatch, kind):
    schema = nested(WRAPPERS[kind], 6)
    text, *_ = harness.write(harness.compile(spec_of(schema)), harness.noise(1), 80)
    whole = [close(schema, text[:end]) for end in range(len(text))]
    monkeypatch.setattr(filler, "_LEVELS_AT_ONCE", 1)
    assert all(whole) and [close(schema, text[:end]) for end in range(len(text))] == whole


@pytest.mark.parametrize(
    "item", [DIGIT, {"enum": [*"abcdefghij"]}, record(a=DIGIT), {"type": "string", "maxLength": 2}]
)
def test_items_that_were_found_before_serve_as_a_new_search_would(harness, monkeypatch, item):
    schema = {"type": "array", "items": item, "minItems": 10, "maxItems": 10, "uniqueItems": True}
    text, *_ = harness.write(harness.compile(spec_of(schema)), harness.noise(2), 200)
    quick = [close(schema, text[:end]) for end in range(len(text))]
    assert all(len(set(map(repr, json.loads(each)))) == 10 for each in quick)
    monkeypatch.setattr(filler._Closing, "_unused_fills", lambda *_: iter(()))
    assert [close(schema, text[:end]) for end in range(len(text))] == quick


def test_a_plan_does_not_search_again_for_each_missing_item(monkeypatch):
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 200, "uniqueItems": True}
    closer, searches, finish = narrow(schema, True, " ").filler, [], Number.finish
    monkeypatch.setattr(Number, "finish", lambda *given: searches.append(1) or finish(*given))
    assert len(closer.close(reduce(Prefix.feed, "[5, 900, 1", Prefix())).value) == 200
    assert len(searches) < 5
