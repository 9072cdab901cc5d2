"""Each output format holds the records exactly, and writing it destroys nothing."""

import csv
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from ferrule.batch.state import STATE_FORMAT, schema_digest
from tests.echo_server import SCHEMA, completion

OUTPUTS = ["out.jsonl", "out.json", "out.csv", "out.xlsx"]
HERE = Path(__file__).parent


def texts(name):
    if name.endswith(".xlsx"):
        values = [json.loads(row[-1] or "null") for row in list(openpyxl.load_workbook(name).active.values)[1:]]
    elif name.endswith(".csv"):
        values = [json.loads(row["data"] or "null") for row in csv.DictReader(Path(name).read_text().splitlines())]
    else:
        content = Path(name).read_text()
        results = json.loads(content) if name.endswith(".json") else map(json.loads, content.splitlines())
        values = [result["data"] for result in results]
    return [value and value["t"] for value in values]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def failing(text, status=400):
    return lambda asked: (status, b"{}") if asked == text else None


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_job_that_was_stopped_goes_on(extract, echo, name):
    echo.script = failing("c", 503)
    status, said = extract("in.txt", "-o", name)
    assert status == 1 and "Stopped after 2 of 3" in said
    echo.script, echo.asked = failing(None), []
    assert extract("in.txt", "-o", name)[0] == extract("in.txt", "-o", name)[0] == 0
    assert texts(name) == ["a", "b", "c"] and echo.asked == ["c"]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_retry_keeps_links_and_modes(extract, echo, name):
    Path("real").touch(0o600)
    os.symlink("real", name)
    os.link("real", f"hard-{name}")
    echo.script = failing("b")
    assert extract("in.txt", "-o", name)[0] == 3 and texts(name) == ["a", None, "c"]
    echo.script = failing("b", 503)
    assert extract("in.txt", "-o", name, "--retry-failed")[0] == 1 and texts(name) == ["a", None, "c"]
    assert {path.stat().st_mode & 0o777 for path in Path().glob("out.*")} == {0o600}
    echo.script = failing(None)
    assert extract("in.txt", "-o", name)[0] == 0
    assert os.path.islink(name) and texts(name) == texts(f"hard-{name}") == ["a", "b", "c"]


@pytest.mark.parametrize("size", [0, 20, 60])
def test_a_crash_while_a_retry_replaces_the_rows_loses_none(extract, echo, size):
    extract("in.txt", "-o", "out.jsonl")
    shutil.copy("out.jsonl", "out.jsonl.retry")
    os.truncate("out.jsonl", size)
    assert extract("in.txt", "-o", "out.jsonl")[0] == 0 and texts("out.jsonl") == ["a", "b", "c"]
    assert len(echo.asked) == 3


@pytest.mark.parametrize("name", ["out.xlsx", "out.xlsx.state", "out.xlsx.retry", "out.xlsx.rows"])
@pytest.mark.parametrize("role", ["input", "link to the input", "schema"])
def test_no_input_is_lost_to_a_name_clash(extract, name, role):
    (os.link if role.startswith("link") else shutil.copy)("schema.json" if role == "schema" else "in.txt", name)
    before, given = contents(), {"input": [name], "schema": ["in.txt", "--schema", name]}.get(role, ["in.txt"])
    status, said = extract(*given, "-o", "out.xlsx", "--overwrite")
    assert status == 1 and "is an input too" in said and contents() == before


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("name", ["out.state", "out.retry"])
def test_no_other_output_is_lost_to_a_name_clash(extract, name, flags):
    extract("in.txt", "-o", name)
    before = contents()
    status, said = extract("in.txt", "-o", "out", *flags)
    assert status == 1 and f"would replace {name}" in said and contents() == before


@pytest.mark.parametrize(
    "ending",
    [
        "-o in.txt --overwrite < in.txt",
        "in.txt >> in.txt",
        ". -o in.txt --overwrite",
        "in.txt --schema kinds:Kind -o kinds.py --overwrite",
    ],
)
@pytest.mark.full
def test_clashes_that_no_name_shows(extract, echo, ending):
    Path("kinds.py").write_text("from pydantic import BaseModel\nclass Kind(BaseModel):\n    t: str\n")
    before, command = contents(), f"{sys.executable} -B -m ferrule extract --schema schema.json --url {echo.url}"
    done = subprocess.run(f"{command} {ending}", shell=True, capture_output=True, text=True)
    assert done.returncode == 1 and "input" in done.stderr and contents() == before


@pytest.mark.parametrize(
    ("part", "reply", "named"),
    [
        ({"$ref": "#/$defs/Missing"}, None, "points at nothing"),
        ({"items": {"$ref": "other.json"}}, None, "points at nothing"),
        ({"type": "thing"}, None, "#/properties/t/type"),
        ({"required": "a"}, None, "#/properties/t/required"),
        ({"pattern": "(a"}, None, "pattern"),
        ({}, (400, b'{"message": "Invalid schema for response_format"}'), "the server refuses it"),
        ({}, (401, b"{}"), "API key"),
        ({}, (503, b"{}"), "503"),
    ],
)
def test_what_would_fail_every_row_spares_the_old_output(extract, echo, part, reply, named):
    extract("in.txt", "-o", "out.jsonl")
    Path("schema.json").write_text(json.dumps(SCHEMA | {"properties": {"t": part}}))
    before, echo.script = contents(), lambda text: reply
    status, said = extract("in.txt", "-o", "out.jsonl", "--overwrite")
    assert status == 1 and named in said and contents() == before


def test_a_sound_schema_passes_without_the_servers_verdict(extract):
    text = {"$anchor": "text", "type": "string", "pattern": r"^\p{L}(?<!x)$", "description": None}
    properties = {"t": {"$ref": "#text"}, "$ref": {"const": {"$ref": "#/no"}}, "more": {"$ref": "#"}, "any": True}
    Path("schema.json").write_text(json.dumps({"properties": properties, "$defs": {"text": text}}))
    assert extract("in.txt", "-o", "out.jsonl")[0] == 0


@pytest.mark.parametrize(
    "body",
    [b"\xff", b"{}", b'{"choices": []}', b'{"choices": "x"}', completion(5), completion("{"), completion("[" * 10**5)],
    ids=lambda body: str(body[-20:]),
)
def test_a_garbled_reply_fails_one_row(extract, echo, body):
    echo.script = lambda text: (200, body) if text == "b" else None
    assert extract("in.txt", "-o", "out.jsonl")[0] == 3 and texts("out.jsonl") == ["a", None, "c"]


def test_an_input_that_changes_during_the_last_row_is_noticed(extract, echo):
    echo.script = lambda text: Path("in.txt").write_text("d\n") and None
    status, said = extract("in.txt", "-o", "out.jsonl")
    assert status == 1 and "in.txt changed" in said and "goes on" not in said


def test_a_folders_records_have_their_paths(extract):
    Path("mail").mkdir()
    shutil.copy("in.txt", "mail")
    assert extract("mail", "-o", "out.json")[0] == 0
    result = {"row": 1, "status": "ok", "input": {"path": "in.txt"}, "data": {"t": "a\nb\nc"}}
    assert json.loads(Path("out.json").read_text()) == [result]


def test_in_a_workbook_text_stays_text_and_numbers_stay_exact(extract):
    words = ["=1+1", "+1", "@x", "#N/A", "007", "1-2", "TRUE", "<r>x</r>", "a\x01\rb", "_x0041_", "a\ud83d"]
    ids = [5, 2.5, True, 10**17 + 1, [1], None, *words[:5]]
    Path("in.json").write_text(json.dumps([{"text": word, "id": key} for word, key in zip(words, ids, strict=True)]))
    assert extract("in.json", "--keep", "id", "-o", "out.xlsx")[0] == 0
    header, *rows = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in header] == ["row", "status", "input.id", "data.t", "data"]
    assert [(unescape(row[3].value), row[3].data_type) for row in rows] == [(word, "s") for word in words]
    assert [row[2].value for row in rows] == [5, 2.5, True, "100000000000000001", "[1]", None, *words[:5]]
    assert not any(cell.data_type == "f" for row in rows for cell in row)


def test_a_cell_that_is_cut_is_reported_and_kept_whole(extract):
    Path("in.txt").write_text(text := "x" * 40_000)
    assert "out.xlsx.rows has them whole" in extract("in.txt", "-o", "out.xlsx")[1]
    assert openpyxl.load_workbook("out.xlsx").active["C2"].value.endswith("x [cut]")
    assert texts("out.xlsx.rows") == [text]


def test_a_workbook_that_was_edited_is_left_alone(extract):
    extract("in.txt", "-o", "out.xlsx")
    (book := openpyxl.load_workbook("out.xlsx")).active["C2"] = "corrected"
    book.save("out.xlsx")
    before = contents()
    assert "has been edited" in extract("in.txt", "-o", "out.xlsx", "--retry-failed")[1] and contents() == before
    assert extract("in.txt", "-o", "out.xlsx", "--overwrite")[0] == 0 and texts("out.xlsx") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("given", "output", "expected"),
    [
        ("cp1252.csv", "cp1252.json", ["Zoë", "€5", "Third"]),
        ("utf16.tsv", "utf16.jsonl", ["One\n2\tTwo", "Three", "Four"]),
        ("stray.txt", "stray.jsonl", ["é", "è", None, "à"]),
    ],
)
def test_a_job_of_format_1_goes_on_as_it_was_read_and_written(extract, echo, given, output, expected):
    shutil.copytree(HERE / "format_1" / "guessed", ".", dirs_exist_ok=True)
    begun = Path(output).read_bytes()
    assert "1 were done before" in extract(given, "-o", output)[1]
    assert extract(given, "-o", output, "--retry-failed")[0] == (3 if None in expected else 0)
    assert texts(shutil.copy(output, "lines.jsonl")) == expected and Path(output).read_bytes().startswith(begun)
    assert sorted(echo.asked) == sorted(filter(None, expected[1:]))
    assert json.loads(Path(f"{output}.state").read_text())["format"] == STATE_FORMAT


@pytest.mark.parametrize("name", ["out.json", "out.xlsx"])
def test_a_job_of_format_2_resumes(extract, echo, name):
    shutil.copytree(HERE / "format_2", ".", dirs_exist_ok=True)
    assert extract("in.txt", "-o", name)[0] == 0 and texts(name) == ["a", "b", "c"] and echo.asked == ["c"]


def test_a_job_of_format_3_resumes(extract, echo):
    shutil.copytree(HERE / "format_3", ".", dirs_exist_ok=True)
    assert extract("in.tsv", "-o", "out.jsonl")[0] == 0 and sorted(echo.asked) == ["Four", "Three"]
    assert texts("out.jsonl") == ["One\n2\tTwo", "Three", "Four"]


def test_format_2_knew_a_class_by_pydantics_own_schema(extract, echo):
    shutil.copytree(HERE / "format_2", ".", dirs_exist_ok=True)
    Path("priced.py").write_text(
        "import decimal, pydantic\nclass Priced(pydantic.BaseModel):\n    t: str\n    price: decimal.Decimal = 0\n"
    )
    state = json.loads(Path("out.json.state").read_text())
    state["origin"]["schema"] = schema_digest(runpy.run_path("priced.py")["Priced"].model_json_schema())
    Path("out.json.state").write_text(json.dumps(state))
    assert extract("in.txt", "-o", "out.json", "--schema", "priced.py:Priced")[0] == 0 and echo.asked == ["c"]
