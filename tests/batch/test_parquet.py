import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ferrule.extraction.examples import read_examples
from ferrule.extraction.task import Task
from tests.echo_server import completion
from tests.support import record

TYPED = record(
    count={"type": ["integer", "null"]},
    day={"type": "string", "format": "date"},
    lines={"type": "array", "items": record(price={"type": "number"}, paid={"type": "boolean"})},
    extra={},
)
ANSWER = {"count": None, "day": "2026-05-13", "lines": [{"price": 2, "paid": True}], "extra": {"a": [1]}}


def write(name="in.parquet", **columns):
    pq.write_table(pa.table(columns), name, row_group_size=700)


def test_records_are_typed_and_kept_columns_keep_their_types(extract, echo):
    kept = {"id": [1 << 60], "at": pa.array([datetime(2026, 1, 2, tzinfo=UTC)], pa.timestamp("ns", "UTC"))}
    write(body=["a"], price=[Decimal("1.10")], user=[{"age": 3}], **kept)
    echo.script = lambda text: (200, completion(json.dumps(ANSWER)))
    keeps = [part for name in ("id", "at", "price", "user.age") for part in ("--keep", name)]
    assert extract("in.parquet", "--column", "Body", *keeps, "--schema", json.dumps(TYPED), "-o", "out.parquet")[0] == 0
    (row,) = pq.read_table("out.parquet").to_pylist()
    assert row["data"] == ANSWER | {"day": date(2026, 5, 13), "extra": '{"a": [1]}'}
    assert row["input"] == {"id": 1 << 60, "at": kept["at"][0].as_py(), "price": Decimal("1.10"), "user.age": 3}


def test_a_job_of_several_row_groups_resumes(extract, echo):
    texts = [f"text {number}" for number in range(1100)]
    write(text=[*texts, None], id=list(range(1101)))
    echo.script = lambda text: (401, b"{}") if text == "text 900" else None
    assert extract("in.parquet", "--keep", "id", "-o", "out.parquet")[0] == 1
    echo.script, echo.asked = lambda text: None, []
    assert extract("in.parquet", "--keep", "id", "-o", "out.parquet")[0] == 3 and len(echo.asked) < 250
    *rows, last = pq.read_table("out.parquet").to_pylist()
    assert [(row["input"]["id"], row["data"]["t"]) for row in rows] == list(enumerate(texts))
    assert last["data"] is None and last["status"] == "row 1101: it has nothing in text"


@pytest.mark.parametrize("wrong", [{"count": 1 << 63}, {"lines": [{"price": (1 << 53) + 1, "paid": True}]}])
def test_a_value_that_its_column_cannot_hold_fails_its_row(extract, echo, wrong):
    echo.script = lambda text: (200, completion(json.dumps(ANSWER | (wrong if text == "b" else {}))))
    assert extract("in.txt", "--schema", json.dumps(TYPED), "-o", "out.parquet")[0] == 3
    first, second, _ = pq.read_table("out.parquet")["status"].to_pylist()
    assert first == "ok" and "does not fit a column" in second


def test_values_of_any_type_are_kept_in_json(extract):
    write(text=[b"caf\xc3\xa9"], day=[date(2026, 1, 2)], score=[float("nan")], tags=[["x", "y"]])
    assert extract("in.parquet", "--keep", "day", "--keep", "score", "--keep", "tags.1", "-o", "out.jsonl")[0] == 0
    row = json.loads(Path("out.jsonl").read_text())
    assert row["input"] == {"day": "2026-01-02", "score": None, "tags.1": "y"} and row["data"] == {"t": "café"}


def test_mixed_kept_values_become_text(extract):
    Path("in.jsonl").write_text('{"text": "a", "id": 1, "n": 1}\n{"text": "b", "id": "x\\ud83d", "n": 2.5}\n')
    assert extract("in.jsonl", "--keep", "id", "--keep", "n", "-o", "out.parquet")[0] == 0
    assert pq.read_table("out.parquet")["input"].to_pylist() == [{"id": "1", "n": 1}, {"id": "x\\ud83d", "n": 2.5}]


def test_a_wrong_file_names_the_cause(extract):
    write(body=["a"])
    assert "no column 'text'; give --column with one of ['body']" in extract("in.parquet")[1]
    Path("cut.parquet").write_bytes(Path("in.parquet").read_bytes()[:-9])
    assert "cut.parquet is damaged, or is not Parquet" in extract("cut.parquet")[1]
    Path("in.parquet").rename("part-0")
    assert extract("part-0", "--column", "body")[0] == 0


def test_examples_may_be_parquet(tmp_path):
    write(tmp_path / "flat.parquet", text=["On 13 May 2026"], day=[date(2026, 5, 13)])
    schema = Task(record(day={"type": "string", "format": "date"})).record
    assert read_examples(tmp_path / "flat.parquet", schema).labelled[0].data == {"day": "2026-05-13"}
