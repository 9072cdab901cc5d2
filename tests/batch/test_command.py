"""`ferrule extract`, as a process."""

import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule.batch.results import Columns, Csv, JsonArray, JsonLines
from tests.support import ServerThread, eventually, record, run_cli

# Each text has one span that fits, so even a random model's answer is known.
SCHEMA = record(code={"type": "string", "x-quote": True, "pattern": "^<[^<>]*>$"})
RELEASED = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module")
def served(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


@pytest.fixture
def job(tmp_path, served, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    return ["extract", "--schema", "schema.json", "--url", served.url]


def write_input(texts):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *((f"n{number}", text) for number, text in enumerate(texts))])


def results(name):
    if name.endswith(".jsonl"):
        return [
            (each["row"], each["status"], each["data"])
            for each in map(json.loads, Path(name).read_bytes().splitlines())
        ]
    with open(name, newline="") as file:
        return [(int(each["row"]), each["status"], json.loads(each["data"] or "null")) for each in csv.DictReader(file)]


@pytest.mark.full
def test_a_local_model_a_class_and_standard_input(job, tiny_model):
    Path("models.py").write_text(
        "from pydantic import BaseModel, Field, field_validator\nfrom ferrule import Quote\n"
        "class Code(BaseModel):\n    code: Quote = Field(pattern='^<.>$')\n"
        "    @field_validator('code')\n    def small(cls, code):\n"
        "        assert code != '<2>', 'is two'\n        return code[1]\n"
    )
    command = [sys.executable, "-m", "ferrule", "extract", "--schema", "models:Code", "--model", str(tiny_model)]
    done = subprocess.run(command, input="a <1>\n\nb <2>\nc <3>\n", capture_output=True, text=True, timeout=120)
    first, second, third = map(json.loads, done.stdout.splitlines())
    assert (first, third["data"]) == ({"row": 1, "status": "ok", "data": {"code": "1"}}, {"code": "3"})
    assert second["status"].startswith("line 3: code was rejected") and second["data"] is None
    assert done.returncode == 3 and "3 rows: 2 ok, 1 failed" in done.stderr and "Row 2, line 3" in done.stderr


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.full
def test_no_row_is_lost_or_doubled_by_ctrl_c_or_a_kill(job, name):
    write_input(texts := [f"<{number}\n>" for number in range(150)])
    arguments = [*job, "in.csv", "-o", name, "--concurrency", "2"]
    for sign, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        size = Path(name).stat().st_size if Path(name).exists() else 0
        process = subprocess.Popen([sys.executable, "-m", "ferrule", *arguments], stderr=subprocess.PIPE, text=True)
        eventually(lambda: Path(name).exists() and Path(name).stat().st_size > size + 200)  # noqa: B023
        process.send_signal(signal.SIGSTOP)
        if sign == signal.SIGKILL:
            assert "Another" in run_cli(*arguments).stderr
        process.send_signal(sign)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
    Path(name).write_bytes(Path(name).read_bytes()[:-7])  # as a power cut may leave it
    assert "were done before" in (done := run_cli(*arguments)).stderr and done.returncode == 0
    assert results(name) == [(number, "ok", {"code": text}) for number, text in enumerate(texts, 1)]


@pytest.mark.parametrize("form", [JsonLines(), JsonArray(2), Csv(Columns(SCHEMA, []))])
def test_a_file_cut_at_any_byte_gives_its_whole_records(tmp_path, form):
    records = [form.encode({"row": row, "status": "ok", "data": {"code": 'é"\r\n,\u2028'}}) for row in (1, 2)]
    whole = form.header + b"".join(records)
    for size in range(len(whole) + 1):
        (tmp_path / "out").write_bytes(whole[:size])
        count = (size >= len(whole) - len(records[1])) + (size == len(whole))
        assert [each.raw for each in form.read(tmp_path / "out")] == records[:count]


@pytest.mark.full
def test_only_failed_rows_are_tried_again_even_after_a_crash(job, served):
    write_input(["<a>", "<" + "far too long " * 9 + ">", "no code", "<b>", "word " * 600])
    arguments = [*job, "in.csv", "-o", "out.jsonl"]
    assert run_cli(*arguments, "--max-tokens", 12).returncode == 3
    assert [status[:18] for _, status, _ in results("out.jsonl")] == [
        "ok",
        "line 3: max_tokens",
        "line 4: response_f",
        "ok",
        "line 6: response_f",
    ]
    before = served.metric("sglang:num_requests_total")
    assert "3 failed" in run_cli(*arguments).stderr and served.metric("sglang:num_requests_total") == before
    Path("out.jsonl.retry").write_bytes(Path("out.jsonl").read_bytes().splitlines(keepends=True)[0] + b'{"row": 2, "st')
    assert "3 ok, 2 failed" in run_cli(*arguments, "--retry-failed").stderr
    assert [status == "ok" for _, status, _ in results("out.jsonl")] == [True, True, False, True, False]
    assert served.metric("sglang:num_requests_total") == before + 1 and not Path("out.jsonl.retry").exists()


@pytest.mark.full
def test_it_refuses_to_resume_another_job_and_harms_no_file(job):
    write_input(["<a>", "<b>"])
    arguments = [*job, "in.csv", "-o", "out.jsonl"]
    assert run_cli(*arguments).returncode == 0
    whole = Path("out.jsonl").read_bytes()
    for name, content, named in (
        ("in.csv", "text\n<c>\n", "input has changed"),
        ("schema.json", "{}", "schema has changed"),
        ("schema.json", '{"type": "thing"}', "thing"),
        ("out.jsonl.state", '{"format": 99}', "later release"),
    ):
        original = Path(name).read_bytes()
        Path(name).write_text(content)
        assert named in (done := run_cli(*arguments)).stderr and done.returncode == 1
        Path(name).write_bytes(original)
    assert "prompt has changed" in run_cli(*arguments, "--instructions", "Other.").stderr
    assert "is an input too" in run_cli(*job, "in.csv", "-o", "in.csv", "--overwrite").stderr
    assert "--overwrite" in run_cli(*job, "in.csv", "-o", shutil.copy("out.jsonl", "other.jsonl")).stderr
    assert Path("out.jsonl").read_bytes() == Path("other.jsonl").read_bytes() == whole
    Path("out.jsonl").write_bytes(b"".join(reversed(whole.splitlines(keepends=True))))
    assert "changed at row 1" in run_cli(*arguments).stderr
    assert run_cli(*arguments, "--overwrite").returncode == 0 and Path("out.jsonl").read_bytes() == whole


def test_csv_holds_no_formula_and_loses_nothing():
    form, texts = Csv(Columns(record(a={}, n={}), ["id"])), ["=1+1", "+x", "-x", "@x", " =x", "\t=x", "\uff1dx"]
    for text in texts:
        line = form.encode({"row": 1, "status": "ok", "input": {"id": text}, "data": {"a": text, "n": -5}})
        (cells,) = csv.DictReader((form.header + line).decode().splitlines())
        assert (cells["input.id"], cells["data.a"], cells["data.n"]) == (f"'{text}", f"'{text}", "-5")
        assert json.loads(cells["data"]) == {"a": text, "n": -5}


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.full
def test_a_job_that_was_begun_with_format_1_resumes(tiny_model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "job"))
    Path("model").symlink_to(tiny_model)
    begun = Path(name).read_bytes()
    done = run_cli(
        "extract",
        "--schema",
        "schema.json",
        "in.csv",
        "-o",
        name,
        "--keep",
        "id",
        "--model",
        "model",
        "--show-schema",
        "fields",
    )
    assert "2 were done before" in done.stderr and Path(name).read_bytes().startswith(begun)
    assert [data for _, _, data in results(name)] == [{"code": "<é>"}, None, {"code": "<c>"}]


@pytest.mark.full
def test_a_job_under_way_goes_on_with_the_model_in_its_state(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "job"))
    Path("model").symlink_to(tiny_model)
    arguments = ["--schema", "schema.json", "in.csv", "-o", "out.jsonl", "--keep", "id", "--show-schema", "fields"]
    assert "2 were done before" in run_cli("extract", *arguments).stderr
    assert json.loads(Path("out.jsonl.state").read_text())["method"]["model"] == "model"
    assert results("out.jsonl")[-1][2] == {"code": "<c>"}


@pytest.mark.full
def test_the_prompt_is_shown_and_a_missing_server_is_named(job):
    write_input(["<a>"])
    assert run_cli(*job, "in.csv", "--show-prompt").stdout.endswith("[user]\n<a>\n")
    assert "lists no models" in run_cli(*job[:-1], job[-1] + "/nowhere", "in.csv").stderr
    assert "cannot be written" in run_cli(*job, "in.csv", "-o", "absent/out.csv").stderr
