"""`ferrule eval`, against a server with scripted answers."""

import argparse
import json
from pathlib import Path

import pytest

from ferrule.cli import eval as eval_command
from ferrule.cli import main
from ferrule.cli.versus import described, setups_of
from ferrule.core.settings import DEFAULT_MODEL
from tests.echo_server import EchoServer
from tests.scripted_answers import SCHEMA, script, trip
from tests.support import record

LABELS = {"Sun in Oslo today": trip("Oslo", "today"), "Wet Rome": trip("Rome", sky="rain"), "Snow": trip(sky="snow")}
ANSWERS = {"Sun in Oslo today": (trip("Oslo", "today"), 0.9), "Wet Rome": (trip(day="Rome"), 0.4)}


@pytest.fixture
def echo():
    with EchoServer() as server:
        server.script = script(ANSWERS)
        yield server


@pytest.fixture
def run(echo, tmp_path, monkeypatch, capfd):
    def run(*arguments):
        try:
            status = main(["eval", "--schema", "schema.json", "--url", echo.url, *arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("my_test.jsonl").write_text("\n".join(json.dumps({"text": text, "data": LABELS[text]}) for text in LABELS))
    return run


def test_the_tables(run):
    status, out, messages = run("my_test.jsonl")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0 and "1 rows failed, and count as wrong; first line 3" in messages
    for start in (
        "F1 0.545 (",
        "Records right 0.333 (",
        "AUROC of confidence 1.000",
        "Answer tokens a row 10",
        "city 2 1.000 0.500 0.667 (",
        "a value of city put in day 1",
        'sky: "rain" taken for "sun" 1',
        "67% 0.500 0.400000",
        "Confidence (uncalibrated)",
    ):
        assert any(line.startswith(start) for line in lines), start


def test_json_from_a_table_with_its_own_text_column(run):
    Path("test.csv").write_text("body;city;day;sky\nSun in Oslo today;Oslo;today;sun\nWet Rome;Rome;;fog\n")
    result = json.loads(run("test.csv", "--column", "body", "--json")[1])
    assert (result["rows"], result["f1"], result["intervals"]["f1"], result["wrong"]) == (1, 1, [1, 1], [])
    assert "line 3, is left out" in result["warnings"][0]


def test_a_server_without_probabilities_is_scored_without_confidence(run, echo):
    echo.script = script({text: (data, None) for text, (data, _) in ANSWERS.items()})
    status, out, messages = run("my_test.jsonl", "--json", "--report", "report.html")
    result = json.loads(out)
    assert (status, result["f1"], result["auroc"], result["kept"]) == (0, pytest.approx(6 / 11), None, [])
    assert "confidence is not scored" in messages and Path("report.html").read_text().count("<img") == 1


def test_two_setups(run):
    with EchoServer() as better:
        better.script = script({text: (data, 0.9) for text, data in LABELS.items()})
        flags = ["--api-key", "secret", "--versus", "--url", better.url, "my_test.jsonl"]
        result, (_, out, _) = json.loads(run(*flags, "--json")[1]), run(*flags)
    assert (result["a"]["f1"], result["b"]["f1"], result["difference"]["f1"]) == pytest.approx((6 / 11, 1, 5 / 11))
    assert f"B: --schema schema.json --url {better.url}\n" in out and "+0.455 (" in out and "secret" not in out


def test_the_second_setup_keeps_the_flags_of_the_first_and_seen_texts_are_told_of(run, echo):
    flags = ["my_test.jsonl", "--encoder", "none", "--versus", "--examples", "my_test.jsonl"]
    status, out, messages = run(*flags)
    assert status == 0 and f"B: --schema schema.json --examples my_test.jsonl --encoder none --url {echo.url}" in out
    assert "3 of the 3 test texts, from line 1 on, stand among the examples" in messages


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "a file of labelled texts is needed"),
        (["absent.jsonl"], "absent.jsonl"),
        (["my_test.jsonl", "--keep", "id"], "--keep is for"),
        (["my_test.jsonl", "--versus"], "flags that differ"),
        (["my_test.jsonl", "--versus", "--model", "a", "--versus", "--model", "b"], "once"),
        (["my_test.jsonl", "--versus", "--unheard-of"], "unrecognized"),
        (["my_test.jsonl", "--versus", "--tuned", "absent"], "has no tuned.json"),
        (["my_test.jsonl", "--versus", "--schema", "other.json"], "different fields"),
        (["my_test.jsonl", "--report", "my_test.jsonl"], "should end in .html"),
    ],
)
def test_a_wrong_command_is_refused_before_any_row_is_asked(run, echo, flags, cause):
    Path("other.json").write_text('{"type": "string"}')
    status, _, messages = run(*flags)
    assert status and cause in messages and not echo.asked


def test_a_date_is_scored_as_parsed_and_highlighted_as_written(run, echo):
    Path("schema.json").write_text(json.dumps(record(due={"type": "string", "format": "date", "x-parse": "date"})))
    text = "Sent 13/01/2018, due 14/02/2018"
    Path("dates.csv").write_text(f'text,due\n"{text}",2018-02-14\n')
    echo.script = script({text: ({"due": "13/01/2018"}, 0.5)})
    result = json.loads(run("dates.csv", "--json", "--report", "report.html")[1])
    assert result["wrong"][0]["given"] == {"due": "2018-01-13"}
    assert all(f'["{quote}",["due"]]' in Path("report.html").read_text() for quote in ("13/01/2018", "14/02/2018"))


@pytest.mark.parametrize(
    ("flags", "second"),
    [
        ("--schema s --examples e --model m --threads 1 --versus --tuned t", "--schema s --tuned t --threads 1"),
        ("--tuned t --versus --examples e", f"--examples e --model {DEFAULT_MODEL}"),
        ("--schema s --examples e --versus --model m", "--schema s --examples e --model m"),
        ("--schema s --model m --threads 1 --versus --url http://me:secret@host", "--schema s --url http://host"),
    ],
)
def test_the_second_setup_drops_what_cannot_go_with_it(flags, second):
    eval_command.declare(parser := argparse.ArgumentParser())
    _, options = setups_of(parser, parser.parse_args(flags.split()))
    assert described(parser, options) == second
