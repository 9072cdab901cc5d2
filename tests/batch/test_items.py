"""--row-per."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

from tests.scripted_answers import script
from tests.support import record

LINE = record(name={"type": "string"}, count={"type": "integer"})
SCHEMA = record(shop={"type": "string"}, lines={"type": "array", "items": LINE})
RECORDS = {
    "a": {"shop": "One", "lines": [{"name": "=lamp\n", "count": 2}, {"name": "desk", "count": 1}]},
    "b": {"shop": "Two", "lines": []},
    "c": {"shop": "Three", "lines": [{"name": "cup", "count": 3}, {"name": "jug", "count": 4}]},
}
SHOWN = ("input.path", "data.shop", "item", "data.lines.count")
TABLE = [
    ["a", "One", "1", "2"],
    ["a", "One", "2", "1"],
    ["b", "Two", "0", ""],
    ["c", "Three", "1", "3"],
    ["c", "Three", "2", "4"],
]


@pytest.fixture
def run(extract, echo):
    echo.script = script({text: (data, 0.9) for text, data in RECORDS.items()})
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("in").mkdir()
    for name in RECORDS:
        Path("in", name).write_text(name)
    return lambda *flags: extract("in", "--row-per", "lines", *flags)


def table(name):
    if name.endswith(".xlsx"):
        head, *rows = (
            [str("" if each is None else each) for each in row] for row in openpyxl.load_workbook(name).active.values
        )
    else:
        with open(name, newline="") as file:
            head, *rows = csv.reader(file)
    return [[row[head.index(column)] for column in SHOWN] for row in rows]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_each_item_has_a_row_with_its_document(run, name):
    assert run("-o", name, "--details")[0] == 0 and table(name) == TABLE


def test_a_record_that_was_cut_between_its_items_is_done_again(run, echo):
    run("-o", "out.csv")
    whole = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(whole[: whole.rindex(b"\n3,") + 1])
    assert run("-o", "out.csv")[0] == 0 and Path("out.csv").read_bytes() == whole and echo.asked[3:] == ["c"]
    assert b'"\'=lamp\n"' in whole


def test_misuse_is_named(run, extract):
    assert "is for tables" in run("-o", "out.jsonl")[1]
    assert "the schema has ['lines']" in run("-o", "out.csv", "--row-per", "shop")[1]
    run("-o", "out.csv", "--details")
    assert "only a whole record" in extract("in", "--examples", "out.csv")[1]
