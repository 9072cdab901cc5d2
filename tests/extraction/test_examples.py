"""Reading examples, choosing among them, and showing them."""

import json

import openpyxl
import pytest
from pydantic import BaseModel

from ferrule import Quote, StartupError
from ferrule.extraction.components.example_choice import ExampleChooser, Turn
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from tests.support import record, run_cli

QUOTE = {"type": "string", "x-quote": True}
SCHEMA = record(
    zip={"anyOf": [QUOTE, {"type": "null"}]},
    count={"type": ["integer", "null"]},
    urgent={"type": "boolean"},
    tags={"type": "array", "items": QUOTE},
)
TABLE = [
    ["Text", "Zip", "count", "urgent", "tags"],
    ["0150 red, blue", "0150", "2", "TRUE", "red; blue"],
    ["Hello", "", "", "false", ""],
]
RECORDS = [
    {"zip": "0150", "count": 2, "urgent": True, "tags": ["red", "blue"]},
    {"zip": None, "count": None, "urgent": False, "tags": []},
]


def read(path, content=None, **options):
    if content is not None:
        path.write_text(content)
    return read_examples(path, Schema(SCHEMA), **options)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_every_form_gives_the_same_examples(tmp_path):
    (book := openpyxl.Workbook()).active.title = "Labels"
    for row in TABLE:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    pairs = [(row[0], data) for row, data in zip(TABLE[1:], RECORDS, strict=True)]
    forms = {
        "a.xlsx": None,
        "a.tsv": "\n".join(map("\t".join, TABLE)),
        "a.jsonl": lines(*({"text": text, "data": data} for text, data in pairs)),
        "flat.jsonl": lines(*({"text": text, **data} for text, data in pairs)),
        "output.jsonl": lines(
            *({"row": 1, "status": "ok", "input": {"text": text}, "data": data} for text, data in pairs)
        ),
    }
    for name, content in forms.items():
        examples = read(tmp_path / name, content)
        assert [(each.text, each.data) for each in examples.labelled] == pairs and not examples.faults, name


def test_an_example_that_cannot_be_right_is_reported_with_its_line(tmp_path):
    good = {"text": "At 0150", "data": {"zip": "0150", "urgent": True}}
    wrong = [{"count": "two"}, {"zip": "015"}]
    content = lines(good, *(good | {"data": good["data"] | each} for each in wrong), {"text": "x"}) + "{broken\n"
    examples = read(tmp_path / "a.jsonl", content)
    causes = ["type at #/count", "quote at #/zip is not in its text", 'no "data"', "not JSON"]
    assert len(examples.labelled) == 1
    for line, (fault, cause) in enumerate(zip(examples.faults, causes, strict=True), 2):
        assert f"line {line}," in fault and cause in fault
    assert len(read(tmp_path / "a.jsonl", is_for_scoring=True).labelled) == 2
    assert read(tmp_path / "a.jsonl", takes_unlabelled=True).unlabelled == ["x"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", lines({"text": "a", "data": {"zipp": None}}), "no field 'zipp'"),
        ("a.jsonl", lines({"row": 1, "status": "ok", "data": RECORDS[1]}), "--keep"),
        ("a.jsonl", lines({"text": "a", "data": {"urgent": 3}}), "no example that can be used"),
    ],
)
def test_a_file_that_would_teach_nothing_right_is_refused(tmp_path, name, content, cause):
    with pytest.raises(StartupError, match=cause):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,zip,note\nAt 0150,0150,x\nHi,,\n"),
        ("a.jsonl", lines({"text": "At 0150", "data": {"zip": "0150", "note": "x"}}, {"text": "Hi", "data": {}})),
    ],
)
def test_a_field_that_none_mentions_is_unlabelled_and_one_that_the_schema_lacks_is_ignored(tmp_path, name, content):
    examples = read(tmp_path / name, content)
    assert [each.data for each in examples.labelled] == [{"zip": "0150"}, {"zip": None}]
    assert examples.labelled[0].unknown == {"count", "urgent", "tags"} and "'urgent'" in examples.notices[0]


def test_an_unlabelled_field_is_not_taught_as_empty(random_llm):
    schema = record(name=QUOTE | {"pattern": "^[A-Z]$"}, code=QUOTE | {"pattern": "^[0-9]$"})
    with pytest.warns(UserWarning, match="mentions no 'code'"):
        found = random_llm.extract("B 7", schema, examples=[{"text": "A 1", "data": {"name": "A"}}], use_tqdm=False)
    assert found == [{"name": "B", "code": "7"}]


def test_the_fixed_examples_come_first_and_cover_the_fields_and_the_nearest_comes_last():
    turns = [Turn(f"common words and item{number} there", "{}", ("a",)) for number in range(60)]
    rare = Turn("an unusual and rather long example about something else", "{}", ("b",))
    chooser = ExampleChooser([*turns, rare], room=10_000)
    first, second = chooser.choose("about item41"), chooser.choose("我在 item57")
    assert first[:12] == second[:12] and rare in first[:12]
    assert (first[-1], second[-1]) == (turns[41], turns[57])
    assert sum(turn.length for turn in ExampleChooser(turns, room=200).choose("common words")) <= 200


def test_examples_are_shown_and_never_quoted(random_llm):
    class Code(BaseModel):
        code: Quote
        other: Quote | None

    examples = [{"text": f"word{number}", "data": Code(code=f"word{number}", other=None)} for number in range(3)]
    with pytest.warns(UserWarning, match="item 4"):
        (found,) = random_llm.extract("only", Code, examples=[*examples, {"text": "a", "data": {"code": "b"}}])
    assert found.code == "only" and found.other in (None, "only")


def test_the_command_shows_them_and_a_job_keeps_them(tmp_path, tiny_model):
    (tmp_path / "schema.json").write_text(json.dumps(record(zip=SCHEMA["properties"]["zip"]) | {"requried": []}))
    (tmp_path / "examples.csv").write_text("text,zip\nAt 0150,0150\nHello,\n")
    (tmp_path / "in.txt").write_text("At 9\n")
    command = ["extract", "--schema", tmp_path / "schema.json", tmp_path / "in.txt", "--model", tiny_model]
    examples, output = ["--examples", tmp_path / "examples.csv"], ["-o", tmp_path / "out.jsonl"]
    shown = run_cli(*command, *examples, "--show-prompt")
    assert '[user]\nAt 0150\n\n[assistant]\n{"zip": "0150"}' in shown.stdout and "[assistant]\n{}" in shown.stdout
    assert "Warning. At # of the schema: 'requried'" in shown.stderr
    assert run_cli(*command, *examples, *output).returncode == 0
    assert "file of examples has changed" in run_cli(*command, *output).stderr


def test_the_guard_against_formulas_is_no_part_of_a_text(tmp_path):
    header = "row,status,text,data.zip,data.count,data.urgent,data.tags\n"
    (example,) = read(tmp_path / "out.csv", header + "1,ok,'-5 in Oslo,'-5,,true,\n").labelled
    assert (example.text, example.data["zip"]) == ("-5 in Oslo", "-5")
