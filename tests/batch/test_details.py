"""`ferrule extract` with --details, --review-below and --report."""

import csv
import json
import re
from pathlib import Path

import openpyxl
import pytest

from ferrule.batch.details import Details
from ferrule.batch.report import cards
from ferrule.batch.results import JsonLines, Written
from ferrule.batch.review import Review
from ferrule.cli import main
from ferrule.extraction.examples import read_examples
from ferrule.extraction.schema import Schema
from tests.scripted_answers import SCHEMA, script, trip
from tests.support import record

ANSWERS = {
    "🌞 in Oslo, today": (trip("Oslo", "today"), 0.95),
    'Is it "wet"\nin Rome?': (trip("Rome", sky="rain"), 0.5),
    "Snow, they say": (trip(sky="snow"), 0.8),
}
TEXTS = [*ANSWERS, "This one fails"]
NAMES = ["out.jsonl", "out.json", "out.csv", "out.xlsx"]


def write_input(texts):
    Path("in.jsonl").write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)))


@pytest.fixture
def run(extract, echo):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    write_input(TEXTS)
    echo.script = script(ANSWERS)
    return lambda *flags: extract("in.jsonl", *flags)


def lines(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def table(name):
    if name.endswith(".xlsx"):
        return [list(row) for row in openpyxl.load_workbook(name).active.values]
    with open(name, newline="") as file:
        return list(csv.reader(file))


def reported(name="report.html"):
    return json.loads(re.search('type="application/json">(.*?)</script>', Path(name).read_text(), re.DOTALL)[1])


def test_a_row_gains_its_text_confidence_and_spans(run):
    status, messages = run("-o", "out.jsonl", "--details")
    first, *_, failed = lines()
    city = {"path": ["city"], "value": "Oslo", "confidence": 0.95, "spans": [[5, 9]], "source": "generator"}
    assert first.pop("values")[0] == city
    assert first == {
        "row": 1,
        "status": "ok",
        "data": trip("Oslo", "today"),
        "confidence": 0.95,
        "calibrated": False,
        "fields": {
            "city": {"confidence": 0.95, "spans": [[5, 9]]},
            "day": {"confidence": 0.99999, "spans": [[11, 16]]},
            "sky": {"confidence": 0.99999, "spans": []},
        },
        "text": TEXTS[0],
    }
    assert (failed["confidence"], failed["fields"], failed["text"]) == (0, {}, "This one fails")
    assert status == 3 and messages.count("uncalibrated") == 1 and "ferrule tune" in messages


def test_nothing_is_added_without_the_flag(run):
    assert "calibrated" not in run("-o", "out.csv")[1]
    assert table("out.csv")[0] == ["row", "status", "data.city", "data.day", "data.sky", "data"]
    run("-o", "out.jsonl")
    assert list(lines()[0]) == ["row", "status", "data"]


@pytest.mark.parametrize(("threshold", "marks"), [("0.8", [False, True, False, True]), ("0", [False] * 3 + [True])])
def test_doubtful_and_failed_rows_are_marked(run, threshold, marks):
    _, messages = run("-o", "out.json", "--review-below", threshold)
    assert [each["review"] for each in json.loads(Path("out.json").read_text())] == marks
    assert f"3 ok, 1 failed. {sum(marks)} to review" in messages


@pytest.mark.parametrize("threshold", ["80", "-0.1", "nan", "0,8"])
def test_a_threshold_is_a_share(run, capfd, threshold):
    with pytest.raises(SystemExit):
        run(f"--review-below={threshold}")
    assert "from 0 to 1" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_the_columns_of_a_table(run, name):
    run("-o", name, "--review-below", "0.8", "--keep", "id")
    header, _, second, *_ = table(name)
    assert header[:7] == ["row", "status", "text", "review", "confidence", "calibrated", "input.id"]
    cells = dict(zip(header, second, strict=True))
    assert (cells["text"], str(cells["review"]).lower(), float(cells["confidence.city"])) == (TEXTS[1], "true", 0.5)
    assert json.loads(cells["fields"])["city"]["spans"] == [[15, 19]]


@pytest.mark.parametrize("name", NAMES)
def test_corrected_output_is_read_as_examples(run, name):
    run("-o", name, "--review-below", "0.8")
    if "json" in name:
        results = lines() if name == "out.jsonl" else json.loads(Path(name).read_text())
        results[1]["data"]["city"], results[3]["data"] = None, trip(sky="rain")
        Path(name).write_text("\n".join(map(json.dumps, results)) if name == "out.jsonl" else json.dumps(results))
    else:
        rows = table(name)
        rows[2][rows[0].index("data.city")], rows[4][rows[0].index("data.sky")] = None, "rain"
        if name == "out.csv":
            with open(name, "w", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(name)
    examples = read_examples(name, Schema(SCHEMA))
    wanted = [trip("Oslo", "today"), trip(sky="rain"), trip(sky="snow"), trip(sky="rain")]
    assert [(each.text, each.data) for each in examples.labelled] == list(zip(TEXTS, wanted, strict=True))
    assert not examples.faults


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ([], ["--details"], "use of details"),
        (["--details"], [], "use of details"),
        (["--details"], ["--retry-failed"], "use of details"),
        (["--details"], ["--review-below", "0"], "review threshold"),
        (["--review-below", "0.5"], ["--review-below", "0.6"], "review threshold"),
    ],
)
def test_a_resumed_job_cannot_mix_kinds_of_row(run, before, after, cause):
    run("-o", "out.jsonl", *before)
    written = Path("out.jsonl").read_bytes()
    status, messages = run("-o", "out.jsonl", *after)
    assert status == 1 and f"The {cause} has changed" in messages and Path("out.jsonl").read_bytes() == written


@pytest.mark.parametrize("name", NAMES)
def test_the_report_and_the_count_are_whole_across_a_stop_and_a_retry(run, echo, name):
    answers = ANSWERS | {"=Bern, or": (trip("Bern"), 0.6), "'=Graz, or": (trip("Graz"), 0.7)}
    write_input(texts := [*reversed(answers), "This one fails"])
    flags = ["-o", name, "--review-below", "0.8", "--report", "report.html", "--concurrency", "1", "--keep", "id"]
    echo.script = lambda text: (401, b"{}") if text == TEXTS[1] else script(answers)(text)
    assert "Stopped after 3 of 6" in run(*flags)[1] and not Path("report.html").exists()

    echo.script = script(answers)
    assert "4 to review" in run(*flags)[1]
    assert [card["title"] for card in reported()] == [f"Row {number}" for number in (6, 4, 2, 1, 3, 5)]
    parts = {card["note"]: card["passages"][0]["parts"] for card in reported()}
    assert ["".join(piece for piece, _ in parts[f"id: {number}"]) for number in range(6)] == texts
    assert parts["id: 0"] == [["'=", []], ["Graz", ["city"]], [", or", []]]

    echo.script = script({"This one fails": (trip(), 0.99)})
    assert "6 ok, 0 failed. 3 to review" in run(*flags, "--retry-failed")[1]
    assert [card["confidence"] for card in reported()] == [0.5, 0.6, 0.7, 0.8, 0.95, 0.99]


def test_a_report_beside_standard_output(run):
    run("--report", "report.html")
    assert [card["tags"] for card in reported()] == [["failed"], [], [], []]


def test_a_report_that_would_be_too_large_keeps_the_least_confident_rows(run, monkeypatch):
    monkeypatch.setattr(cards, "_MOST_CHARACTERS", 700)
    run("--report", "report.html")
    assert [card["title"] for card in reported()] == ["Row 4", "Row 2"]
    assert "2 least confident of 4" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--report", "in.jsonl"], "should end in .html"),
        (["--report", "mine.html"], "is no report"),
        (["--report", "absent/report.html"], "no folder absent"),
        (["--report", "out.html", "-o", "out.html"], "is the output too"),
    ],
)
def test_a_report_that_cannot_be_written_is_refused_before_any_work(run, echo, flags, cause):
    Path("mine.html").write_text("<p>Mine")
    status, messages = run(*flags)
    assert status == 1 and cause in messages and not echo.asked and Path("mine.html").read_text() == "<p>Mine"


def test_a_server_without_probabilities_is_refused_before_the_output_is_replaced(run, echo):
    echo.script = script({text: (data, None) for text, (data, _) in ANSWERS.items()})
    run("-o", "out.jsonl")
    written = Path("out.jsonl").read_bytes()
    status, messages = run("-o", "out.jsonl", "--details", "--overwrite")
    assert status == 1 and "no token_probs" in messages and Path("out.jsonl").read_bytes() == written


def test_spans_that_overlap():
    parts = cards.highlighted("New York City", {"city": [(0, 13)], "state": [(0, 8)], "word": [(4, 8), (9, 13)]})
    assert parts == [
        ("New ", ["city", "state"]),
        ("York", ["city", "state", "word"]),
        (" ", ["city"]),
        ("City", ["city", "word"]),
    ]


def test_details_from_a_model_in_the_process(run, tiny_model):
    Path("schema.json").write_text(json.dumps(record(code={"type": "string", "x-quote": True, "pattern": "^<.>$"})))
    write_input(["🙂 is <1>"])
    flags = ["--schema", "schema.json", "--model", str(tiny_model), "--details"]
    assert main(["extract", "in.jsonl", "-o", "out.jsonl", *flags]) == 0
    (result,) = lines()
    assert result["fields"]["code"]["spans"] == [[5, 8]] and 0 < result["confidence"] <= 1


def test_rows_that_a_calibrated_model_left_uncalibrated_are_counted():
    review = Review(JsonLines(), Details(review_below=None, is_calibrated=True), None, None)
    for is_calibrated in (False, True, False):
        review.watch(Written(True, json.dumps({"calibrated": is_calibrated}).encode()))
    assert "2 rows is uncalibrated" in review.late_notices[0]
