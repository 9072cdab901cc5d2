import json
import socket
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.support import CAT, ServerThread, eventually, first_choice, record, run_cli

MESSAGES = [{"role": "user", "content": "Say something."}]
TOOL = {"type": "function", "function": {"name": "ring", "parameters": record(times={"enum": [1, 2, 3]})}}
SENT = [
    ("/v1/chat/completions", {"messages": MESSAGES, "max_tokens": 8, "n": 2, "stream": True, "stream_options": {}}),
    ("/v1/chat/completions", {"messages": MESSAGES, "tools": [TOOL], "tool_choice": TOOL}),
    ("/v1/completions", {"prompt": ["a", "a"], "max_tokens": 8, "seed": -1}),
    ("/v1/responses", {"input": "Hello", "max_output_tokens": 8}),
    ("/generate", {"text": ["a", "b"], "sampling_params": {"max_new_tokens": 8, "regex": "[a-z ]+"}}),
    ("/generate", {"input_ids": [5], "sampling_params": {"max_new_tokens": 8, "sampling_seed": 4}}),
    ("/v1/completions", {"prompt": ""}),
    ("/v1/messages", {"messages": MESSAGES, "max_tokens": 8, "stream": True}),
    ("/api/chat", {"messages": MESSAGES, "options": {"num_predict": 8}}),
    ("/api/generate", {"prompt": "Hello", "options": {"num_predict": 8}}),
    ("/api/generate", {}),
    ("/v1/completions", {"prompt": "a", "max_tokens": 8, "guided_json": {"type": "string"}, "logit_bias": {CAT: 99}}),
]


@pytest.fixture(scope="module")
def log(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    settings = {"log_requests_level": 3, "log_requests_format": "json", "log_requests_target": [str(folder)]}
    with ServerThread(tiny_model, log_requests=True, on_length="close", **settings) as server:
        for path, body in SENT:
            server.http.post(path, json=body)
        server.http.post("/generate", content=b"not JSON")
    (file,) = folder.iterdir()
    return file


@pytest.fixture(scope="module")
def again(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def test_unseeded_answers_come_back_the_same(log, again):
    done = run_cli("replay", log.parent, "--url", again.url)
    assert (done.returncode, done.stdout) == (0, "11 same, 0 differ, 2 skipped, 0 unreadable\n")


def test_another_model_differs(log, server):
    rid = json.loads(log.read_text().splitlines()[1])["rid"]
    done = run_cli("replay", log, "--url", server.url, "--rid", rid)
    assert done.returncode == 1 and f"{rid!r} differs: choice 0, from token 0" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_was_saved_on_windows_and_cut(log, again, tmp_path, encoding):
    (tmp_path / "copy.log").write_text(log.read_text() + '\n{"timestamp": "2', encoding, newline="\r\n")
    done = run_cli("replay", tmp_path / "copy.log", "--url", again.url)
    assert done.returncode == 1 and done.stdout.endswith("11 same, 0 differ, 2 skipped, 1 unreadable\n")


def test_a_log_in_another_encoding_names_the_flag(tmp_path):
    (tmp_path / "copy.log").write_text('{"text": "我的订单还没有到"}\n', "gbk")
    assert "give its --encoding" in run_cli("replay", tmp_path / "copy.log").stderr


def test_a_log_of_format_1_still_opens(server):
    done = run_cli("replay", Path(__file__).with_name("format_1.jsonl"), "--url", server.url)
    assert done.stdout == "2 same, 0 differ, 0 skipped, 0 unreadable\n"


def test_a_log_without_requests_says_how_to_make_one(tmp_path):
    (tmp_path / "empty.log").touch()
    assert "--log-requests-level 3" in run_cli("replay", tmp_path / "empty.log").stderr
    assert "cannot be read" in run_cli("replay", tmp_path / "absent.log").stderr


def test_replaying_into_the_server_that_writes_the_log_ends(tiny_model, tmp_path):
    settings = {"log_requests_level": 3, "log_requests_format": "json", "log_requests_target": [str(tmp_path)]}
    with ServerThread(tiny_model, log_requests=True, **settings) as server:
        for _ in range(3):
            server.complete(max_tokens=2)
        eventually(lambda: sum(file.read_text().count("request.finished") for file in tmp_path.iterdir()) == 3)
        done = run_cli("replay", tmp_path, "--url", f"{server.url}/v1/")
    assert done.stdout == "3 same, 0 differ, 0 skipped, 0 unreadable\n"


def test_a_server_that_never_answers_is_given_up(log):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = run_cli("replay", log, "--url", f"127.0.0.1:{silent.getsockname()[1]}", "--timeout", 1)
    assert done.returncode == 1 and "does not answer (timed out)" in done.stderr


def test_a_date_in_the_template_changes_neither_a_replay_nor_a_seeded_answer(tiny_model, tmp_path, monkeypatch):
    class Tomorrow(date):
        @classmethod
        def today(cls):
            return date.today() + timedelta(1)

    def answer(**fields):
        return first_choice(server.chat(max_tokens=8, return_token_ids=True, **fields))["token_ids"]

    settings = {"log_requests_level": 3, "log_requests_format": "json", "log_requests_target": [str(tmp_path)]}
    template = "{{ messages[0].content }} {{ strftime_now('%A %d') }}"
    with ServerThread(tiny_model, log_requests=True, chat_template=template, **settings) as server:
        seeded, unseeded = answer(seed=1), answer()
        monkeypatch.setattr("ferrule.admission.prompt.date", Tomorrow)
        eventually(lambda: sum(file.read_text().count("request.finished") for file in tmp_path.iterdir()) == 2)
        assert run_cli("replay", tmp_path, "--url", server.url).stdout.startswith("2 same, 0 differ")
        assert answer(seed=1) == seeded and answer() != unseeded
        assert answer(chat_template_kwargs={"today": str(date.today())}) == unseeded
