"""`x-parse`, from the schema to the record."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from ferrule import LLM, QuotedAmount, QuotedDate, Refusal
from ferrule.constraints.schema.mistakes import likely_mistakes
from ferrule.extraction.examples import read_examples
from ferrule.extraction.task import Task
from ferrule.extraction.training.prompting import turn_of
from ferrule.values.errors import Unparsed
from tests.echo_server import EchoServer
from tests.support import record, run_cli

DATE = {"type": "string", "format": "date", "x-parse": "date"}
TEXT = "On 13/01/2018: a lamp, $1,250.00; a fee, 5.10"


class Priced(BaseModel):
    kind: Literal["priced"]
    value: QuotedAmount


class Coded(BaseModel):
    kind: Literal["coded"]
    value: str


class Receipt(BaseModel):
    day: QuotedDate
    due: QuotedDate | Literal["never"] | None
    lines: list[Priced | Coded]
    total: Annotated[Decimal, Field(json_schema_extra={"x-parse": "amount"})] | None


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with LLM(tiny_model) as llm:
        yield llm


@pytest.mark.parametrize("due", [None, "never"])
def test_nested_fields_and_unions_go_both_ways(due):
    lines = [{"kind": "priced", "value": "5.10"}, {"kind": "coded", "value": "5.10"}]
    written = {"day": "13/01/2018", "due": due, "lines": lines, "total": "1,250.00"}
    data = {"day": "2018-01-13", "due": due, "lines": [lines[0] | {"value": 5.1}, lines[1]], "total": 1250}
    parsing = Task(Receipt).record.parsing
    assert parsing.parsed(written, TEXT).data == data and parsing.quoted(data, TEXT) == written


@pytest.mark.parametrize(
    "field",
    [
        DATE | {"type": ["string", "null"]},
        DATE | {"nullable": True},
        {"anyOf": [DATE, {"type": "null"}]},
        {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "x-parse": "date"},
        {"anyOf": [{"$ref": "#/$defs/day", "format": "date"}, {"type": "null"}]},
    ],
)
def test_a_text_without_a_date_gives_null(tiny, field):
    assert tiny.extract("Order 48213 is late", record(day=field) | {"$defs": {"day": DATE}}) == [{"day": None}]


def test_the_user_gets_the_value_and_the_evidence_has_the_quote(tiny):
    class Dated(BaseModel):
        day: QuotedDate

    (found,) = tiny.extract("Paid on 2018年1月13日.", Dated, details=True)
    assert found.value == Dated(day=date(2018, 1, 13)) and found.fields["day"].spans == ((8, 18),)
    (failure,) = tiny.extract("on 01/02/2024", Dated)
    assert failure.reason.startswith("day: '01/02/2024' may be 2024-01-02 or 2024-02-01")
    assert tiny.extract("on 01/02/2024", Dated, locale="en-GB") == [Dated(day=date(2024, 2, 1))]


def test_the_value_is_held_to_the_users_schema(tiny):
    good, bad = tiny.extract(
        ["paid 7,00", "paid 70,00"], record(sum={"type": "integer", "maximum": 9, "x-parse": "amount"})
    )
    assert good == {"sum": 7} and "maximum at #/sum" in bad.reason


@pytest.mark.parametrize(
    "field", [DATE | {"x-parse": "day"}, DATE | {"x-parse": "amount"}, {"type": "array", "x-parse": "date"}]
)
def test_a_misused_keyword_is_refused(tiny, field):
    with pytest.raises(Refusal, match="x-parse at #/properties/day"):
        tiny.extract("a", record(day=field))


def test_an_example_holds_values_and_shows_quotes():
    schema = Task(record(day=DATE)).record
    given = [{"text": TEXT, "data": {"day": date(2018, 1, day)}} for day in (13, 14)]
    examples = read_examples(given, schema)
    assert [turn_of(each, schema, ["day"]).answer for each in examples.labelled] == ['{"day": "13/01/2018"}']
    assert examples.faults == ["examples, item 2, is left out: day: '2018-01-14' is no date that its text has."]


@pytest.mark.full
def test_the_command_takes_a_locale_with_any_server(tmp_path):
    (schema := tmp_path / "s.json").write_text(json.dumps(record(t=DATE)))
    (texts := tmp_path / "in.txt").write_text("01/02/2024\n")
    with EchoServer() as server:
        command = ["extract", "--schema", schema, "--url", server.url, texts]
        without, done = run_cli(*command), run_cli(*command, "--locale", "de")
    assert without.returncode == 3 and "--locale" in without.stderr
    assert json.loads(done.stdout)["data"] == {"t": "2024-02-01"} and "Warning" not in done.stderr


def test_a_quote_that_is_no_date_leaves_an_optional_field_empty_and_fails_a_required_one():
    written, text = {"day": "31/31/2024", "note": "x"}, "Order 31/31/2024"
    parsed = Task(record(day=DATE | {"type": ["string", "null"]}, note={})).record.parsing.parsed(written, text)
    assert parsed.data == {"day": None, "note": "x"} and parsed.warnings[0].startswith("day is left empty")
    with pytest.raises(Unparsed, match=r"^day: "):
        Task(record(day=DATE, note={})).record.parsing.parsed(written, text)


def test_the_fields_own_pattern_settles_the_century(tiny):
    (failure,) = tiny.extract("born 13/01/45", record(day=DATE), locale="en-GB")
    assert "1945" in failure.reason and "2045" in failure.reason
    assert tiny.extract("born 13/01/45", record(day=DATE | {"pattern": "^19"}), locale="en-GB") == [
        {"day": "1945-01-13"}
    ]


def test_a_misspelling_is_named():
    assert 'write "x-parse"' in likely_mistakes({"": {"type": "number", "x_parse": "amount"}})[0]["message"]
