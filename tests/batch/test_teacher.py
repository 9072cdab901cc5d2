"""`ferrule extract --teacher` and `--precision`, with a real encoder and a teacher that knows the labels."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule.cli import main
from ferrule.core.settings import ENGLISH_ENCODER
from ferrule.library import distillation
from tests.bookings import SCHEMA, bookings, read_lines, teacher_of, write_lines
from tests.echo_server import completion
from tests.support import eventually

ROWS = bookings(900)
OUT = Path("out.jsonl")


@pytest.fixture
def teacher():
    with teacher_of(ROWS) as server:
        yield server


@pytest.fixture
def flags(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(distillation, "find_spec", lambda name: None)  # as on the core install
    write_lines(Path("in.jsonl"), [{"text": row["text"]} for row in ROWS])
    return ["--schema", json.dumps(SCHEMA), "--model", str(tiny_model), "--max-tokens", "40"]


@pytest.fixture
def extract(flags, capfd):
    def run(*arguments, given="in.jsonl"):
        status = main(["extract", given, "-o", str(OUT), *flags, *map(str, arguments)])
        return status, capfd.readouterr().err

    return run


def precision_of(results, rows=ROWS):
    accepted = [row["data"] == own["data"] for row, own in zip(rows, results, strict=True) if not own["review"]]
    return sum(accepted) / len(accepted)


@pytest.mark.full
def test_a_job_without_labels_is_learnt_and_its_doubtful_rows_go_to_the_teacher(extract, teacher):
    status, said = extract("--teacher", teacher.url, "--precision", 0.95, "--report", "out.html")
    results = read_lines(OUT)
    assert status == 0 and precision_of(results) >= 0.95 and not any(each["review"] for each in results)
    assert len(set(teacher.asked)) == len(teacher.asked) < 0.6 * len(ROWS)
    assert '"Right" means the answer of echo' in said
    for row, result in zip(ROWS, results, strict=True):
        wanted = ("teacher", "echo") if row["text"] in teacher.asked else ("extractor", None)
        assert (result["source"], result["labelled_by"]) == wanted
        assert (result["confidence"] is None) == (row["text"] in teacher.asked)
        assert [row["text"][start:end] for start, end in result["fields"]["city"]["spans"]] == [
            city for city in [result["data"]["city"]] if city
        ]

    calls = len(teacher.asked)
    OUT.write_bytes(OUT.read_bytes()[:-50_000])
    status, said = extract("--teacher", teacher.url, "--precision", 0.95)
    assert read_lines(OUT) == results and len(teacher.asked) == calls and "Learning" not in said
    assert "precision has changed" in extract("--teacher", teacher.url, "--precision", 0.9)[1]

    others = bookings(300, seed=1)
    status, said = extract("--tuned", "out.jsonl.learnt", "--overwrite", given=write_lines(Path("more.jsonl"), others))
    assert "at least 95% of the accepted rows" in said and precision_of(read_lines(OUT), others) >= 0.95


@pytest.mark.full
def test_an_encoder_is_trained_where_pytorch_is(extract, teacher, monkeypatch):
    monkeypatch.setattr(distillation, "find_spec", lambda name: True)
    arguments = ["--precision", 0.9, "--encoder", ENGLISH_ENCODER, "--minutes", 1, "--save-tuned", "rooms"]
    assert extract("--teacher", teacher.url, *arguments)[0] == 0
    assert precision_of(read_lines(OUT)) >= 0.9 and len(teacher.asked) < 0.6 * len(ROWS)
    assert Path("rooms/encoder/model.safetensors").exists()


@pytest.mark.full
def test_rows_past_the_budget_are_marked_and_keep_their_records(extract, teacher):
    status, _ = extract("--teacher", teacher.url, "--precision", 0.99, "--teacher-budget", 200)
    results = read_lines(OUT)
    assert status == 0 and len(teacher.asked) == 200 and all(each["data"] for each in results)
    assert all(each["review"] == (each["source"] == "extractor") for each in results)


@pytest.mark.full
def test_with_examples_only_the_doubtful_rows_are_asked(extract, teacher):
    examples = write_lines(Path("examples.jsonl"), bookings(400, seed=2))
    assert "at least 90% of the accepted rows" in extract("--examples", examples, "--precision", 0.9)[1]
    alone = read_lines(OUT)
    assert precision_of(alone) >= 0.9 and sum(each["review"] for each in alone) < len(ROWS) / 2

    teacher.script = lambda text: (200, completion("{}")) if text == teacher.asked[0] else teacher.knows(text)
    extract("--examples", examples, "--review-below", 0.8, "--teacher", teacher.url, "--overwrite")
    assert len(teacher.asked) < len(ROWS) / 3
    marked = [each for each in read_lines(OUT) if each["review"]]
    assert [each["text"] for each in marked] == teacher.asked[:1] and "the teacher failed" in marked[0]["warnings"][0]


@pytest.mark.full
def test_other_texts_lose_the_bound(extract):
    examples = write_lines(Path("examples.jsonl"), bookings(200, seed=2))
    others = [{"text": f"The quarterly figures for region {number} were published late."} for number in range(60)]
    said = extract("--examples", examples, "--precision", 0.9, given=write_lines(Path("other.jsonl"), others))[1]
    assert "no longer applies" in said and all(each["review"] for each in read_lines(OUT))


def test_a_killed_job_pays_again_only_for_the_answers_in_flight(flags, teacher):
    def answer(text):
        if len(teacher.asked) > 100 and process.poll() is None:
            process.send_signal(signal.SIGKILL)
        return teacher.knows(text)

    rows, teacher.script = ROWS[:200], answer
    given = write_lines(Path("few.jsonl"), rows + rows[:10])
    arguments = ["extract", given, "-o", "out.csv", *flags, "--teacher", teacher.url, "--precision", "0.95"]
    with subprocess.Popen([sys.executable, "-m", "ferrule", *arguments, "--concurrency", "4"]) as process:
        eventually(lambda: process.poll() is not None)
    with open("out.csv.learnt/model-labelled.jsonl", "a") as cut:
        cut.write('{"text": "Please bo')
    assert main(arguments) == 0 and 200 <= len(teacher.asked) <= 204
    assert Path("out.csv").read_text().count('"teacher","echo"') == 210


def test_a_teacher_that_cannot_answer_is_not_paid_for_a_whole_sample(extract, teacher):
    teacher.script = lambda text: (400, b'{"message": "no response_format"}')
    status, said = extract("--teacher", teacher.url)
    assert status == 1 and "no response_format" in said and len(teacher.asked) == 40


@pytest.mark.parametrize("budget", [1, 30])
def test_a_budget_too_small_to_learn_from_is_spent_on_the_first_rows(extract, teacher, budget):
    assert extract("--teacher", teacher.url, "--teacher-budget", budget)[0] == 3 and len(teacher.asked) == budget
    assert [each["review"] for each in read_lines(OUT)] == [row >= budget for row in range(len(ROWS))]


def test_a_stored_job_goes_on_without_asking_again(extract, teacher):
    shutil.copytree(Path(__file__).parent / "format_3_with_a_teacher", ".", dirs_exist_ok=True)
    assert extract("--teacher", teacher.url)[0] == 0 and teacher.asked == [ROWS[2]["text"]]
    assert [each["data"] for each in read_lines(OUT)] == [row["data"] for row in ROWS[:3]]


def test_another_schema_does_not_get_the_old_answers(extract, teacher):
    given = write_lines(Path("few.jsonl"), ROWS[:3])
    for schema, calls in [(SCHEMA, 3), (SCHEMA, 3), (SCHEMA | {"description": "A booking"}, 6)]:
        extract(
            "--teacher", teacher.url, "--precision", 0.9, "--overwrite", "--schema", json.dumps(schema), given=given
        )
        assert len(teacher.asked) == calls


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--teacher", "127.0.0.1:9", "--review-below", "0.5"], "leave out --review-below"),
        (["--teacher-budget", "5"], "needs --teacher"),
        (["--teacher", "127.0.0.1:9", "--precision", "0.9", "--save-tuned", "in.jsonl"], "is a file"),
        (["--teacher", "127.0.0.1:9", "--precision", "0.9", "--save-tuned", "{tuned}"], "already holds a tuned"),
    ],
)
def test_flags_that_do_not_fit_are_refused_before_any_file_is_made(extract, arguments, named):
    tuned = Path(__file__).parents[1] / "library" / "tuned_format_3"
    status, said = extract(*(each.format(tuned=tuned) for each in arguments))
    assert status == 1 and named in said and not OUT.exists()
