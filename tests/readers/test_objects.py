"""JSON arrays, wrapped lists and nested keys."""

import json
import random
import tracemalloc

import pytest

from ferrule import StartupError
from ferrule.readers import json_stream
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows
from tests.readers.reading import read, texts

ITEMS = [{"id": 10**20, "fields": {"summary": 'One "],\n'}}, {"id": 2.5, "fields": {"summary": "Two 😀"}}]
WRAPPED = {"total": 2, "links": [{"rel": "next"}], "page": {"issues": ITEMS}}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "export"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ITEMS),
        "\ufeff" + json.dumps(ITEMS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "\n".join(map(json.dumps, ITEMS)),
        "\n".join(json.dumps(item, indent=1) for item in ITEMS),
        "\n".join(json.dumps([item]) for item in ITEMS),
        json.dumps(WRAPPED),
        json.dumps(WRAPPED, indent=2),
    ],
    ids=["array", "indented", "lines", "jq", "pages", "wrapped", "wrapped and indented"],
)
def test_each_layout_gives_the_same_rows(tmp_path, name, content):
    rows = read(tmp_path, content, name, columns=["Fields.Summary"], keep=["id"])
    assert [(row.text, row.kept["id"]) for row in rows] == [('One "],', 10**20), ("Two 😀", 2.5)]
    assert [row.fields for row in rows] == ITEMS


def test_keys_with_dots_list_indexes_and_late_keys(tmp_path):
    items = [{"a.b": "flat", "a": {"b": "nested"}}, {"a": {"b": "nested"}}, {"a": None}]
    assert texts(tmp_path, json.dumps(items), "a.json", columns=["a.b"]) == ["flat", "nested", ""]
    assert texts(tmp_path, '[{"x.y": [{"z": "in"}]}]', "a.json", columns=["x.y.0.z"]) == ["in"]
    late = json.dumps([{"text": "a"}] * 60 + [{"text": "b", "note": 1}])
    assert read(tmp_path, late, "a.json", keep=["note"])[-1].kept == {"note": 1}


def test_a_bad_item_fails_alone(tmp_path):
    rows = read(tmp_path, '[\n{"text": NaN},\n5,\n"bare"\n]', "a.json")
    assert [(row.place, row.text, row.fault) for row in rows] == [
        ("line 2", "", "it has nothing in text"),
        ("line 3", "", "it is no object"),
        ("line 4", "bare", None),
    ]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('[{"text": "a"},\n{"text": "b"}', "Line 2 .* ends too soon"),
        ('[{"text": "a"}\n{"text": "b"}]', "Line 2 .* not JSON"),
        ('[{"text": "a"},\n{"text":\n b}]', "Line 3 .* not JSON"),
        ('// exported today\n[\n{"text": "a"}\n]', "Line 1 .* not JSON"),
        ("[" * 100_000, "too deep"),
        ('[{"text": "' + "x" * 3_000_000 + '"}]', "longer than"),
        ('{"open": [{"text": "a"}], "shut": [{"text": "b"}]}', r"--records with one of \['open', 'shut'\]"),
        ('{"data": [{"body": "a"}, {"body": "b"}]}', "--records data"),
        ('{"id": {"0": 1, "1": 2}, "text": {"0": "a", "1": "b"}}', "a list of objects"),
        (json.dumps(ITEMS), r"--column with one of \['id', 'fields.summary'\]"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_read_is_named(tmp_path, content, named):
    with pytest.raises(StartupError, match=named):
        read(tmp_path, content, "a.json")


def test_json_lines_named_json_may_begin_with_a_bad_line(tmp_path):
    assert texts(tmp_path, '{"text": "cut\n{"text": "b"}\n', "a.json") == ["", "b"]


def test_the_list_can_be_stated(tmp_path):
    content = '{"open": [{"text": "a"}], "shut": ["b"]}\n{"shut": ["c"]}'
    assert texts(tmp_path, content, "a.json", records="shut") == ["b", "c"]
    with pytest.raises(StartupError, match=r"lists under \['open', 'shut'\]"):
        read(tmp_path, content, "a.json", records="other")


def test_streaming_agrees_with_reading_it_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "LONGEST_ROW", 200)  # so that items straddle every refill
    chance = random.Random(2)
    items = [{"text": "".join(chance.choices('a"\\],é\n', k=9)), "n": chance.random()} for _ in range(300)]
    for value in (items, {"count": 300, "items": items}):
        for indent in (None, 7):
            assert [row.fields for row in read(tmp_path, json.dumps(value, indent=indent), "a.json")] == items


def test_an_array_is_never_held_whole(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps({"items": [{"text": "x" * 10_000}] * 3000}))
    tracemalloc.start()
    try:
        with open_rows(str(path), ReadOptions()) as rows:
            assert sum(1 for _ in rows) == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
