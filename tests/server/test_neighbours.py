"""No request or connection hurts another, and the limits that the docs state are served."""

import json
import socket
import sys
import time
from contextlib import ExitStack
from functools import reduce

import pytest

from ferrule.admission import totals
from ferrule.server import connections
from tests.support import (
    ServerProcess,
    ServerThread,
    eventually,
    first_choice,
    json_schema,
    post_and_never_read,
    record,
    refusal,
)

HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with ServerThread(tiny_model, max_num_seqs=2) as server:
        yield server


def test_logprobs_are_counted_over_the_whole_request(tiny):
    body = {"sampling_params": {"max_new_tokens": 500}, "return_logprob": True, "token_ids_logprob": [*range(1024)]}
    assert "split the batch" in refusal(tiny.http.post("/generate", json=body | {"text": ["a"] * 16}))["message"]


def test_prompt_tokens_are_counted_for_each_choice(tiny, monkeypatch):
    monkeypatch.setattr(totals, "_MOST_PROMPT_TOKENS", 100)
    assert first_choice(tiny.complete(prompt=[[5] * 10] * 2, n=5, max_tokens=1))
    assert refusal(tiny.complete(prompt=[[5] * 10] * 2, n=6, max_tokens=1))["param"] == "prompt"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": ["a"] * 999, "bad_words": ["b" * 1000] * 50}),
        ("/v1/completions", {"prompt": ["a"] * 999, "guided_json": {"description": "b" * 50_000}}),
        ("/generate", {"text": ["a"] * 999, "sampling_params": {"allowed_token_ids": [5] * 3000}}),
        ("/classify", {"input": ["a"] * 999, "labels": ["x", "y"], "instructions": "b" * 50_000}),
    ],
)
def test_what_a_batch_shares_counts_for_each_prompt(tiny, path, body):
    assert "split the batch" in refusal(tiny.http.post(path, json=body), 413)["message"]


def test_a_health_probe_takes_no_place(tiny):
    body, engine = {"prompt": "a", "n": 64, "max_tokens": 400, "ignore_eos": True}, tiny.service.engine
    with post_and_never_read(tiny.address, "/v1/completions", body):
        eventually(lambda: engine.stats().running == 2)
        before = engine.stats().preemptions
        assert tiny.http.get("/health_generate").status_code == 200
        assert engine.stats().preemptions == before and engine.stats().running
    tiny.wait_until_idle()


@pytest.mark.parametrize(
    "wrap", [lambda inner: record(a=inner), lambda inner: record(a={"anyOf": [inner, {"const": "b" * 900}]})]
)
def test_a_schema_of_a_hundred_levels_is_served(tiny, wrap):
    schema = reduce(lambda inner, _: wrap(inner), range(100), {"type": "boolean"})
    reply = tiny.http.post("/v1/constraints/check", json={"response_format": json_schema(schema)})
    assert reply.status_code == 200, reply.text


def test_a_reply_can_repeat_a_deep_schema(tiny):
    schema = reduce(lambda inner, _: record(a={"anyOf": [inner, {"type": "null"}]}), range(100), {"type": "null"})
    form = {"type": "json_schema", "name": "deep", "schema": schema}
    reply = tiny.http.post(
        "/v1/responses", json={"input": "a", "text": {"format": form}, "on_length": "close", "max_output_tokens": 30}
    )
    assert reply.status_code == 200 and reply.json()["text"]["format"] == form


@pytest.mark.parametrize(
    ("inner", "levels", "fault"),
    [("1", 421, "420 levels"), ("1", 90_000, "420 levels"), ("NaN", 300, "JSON"), ('"\\ud800"', 300, "surrogates")],
)
def test_a_deep_body_is_held_to_the_same_rules(tiny, inner, levels, fault):
    body = '{"prompt": "a", "x": ' + "[" * levels + inner + "]" * levels + "}"
    assert fault in refusal(tiny.http.post("/v1/completions", content=body))["message"]


@pytest.mark.parametrize("sent", [b"", HEAD, HEAD + b"Content-Length: 9\r\n\r\n{"])
def test_a_connection_that_falls_silent_is_closed(tiny, monkeypatch, sent):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(connections, "_LOOK_SECONDS", 0.1)
    with socket.create_connection(tiny.address, 10) as link:
        link.sendall(sent)
        assert link.recv(1) == b""


def test_a_head_that_trickles_in_is_cut_off(tiny, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.5)
    with socket.create_connection(tiny.address, 10) as link, pytest.raises(ConnectionError):
        for byte in HEAD + b"X: " + b"x" * 300:
            link.sendall(bytes([byte]))
            time.sleep(0.05)


def test_a_client_that_waits_for_its_answer_is_not_silent(tiny, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(connections, "_LOOK_SECONDS", 0.1)
    tiny.service.engine.call(lambda: time.sleep(1))
    with post_and_never_read(tiny.address, "/v1/completions", {"prompt": "a", "max_tokens": 1}) as link:
        assert link.recv(12) == b"HTTP/1.1 200"


@pytest.mark.full
def test_silent_connections_cannot_use_up_the_descriptors(tiny_model):
    limited = (
        "import resource, sys; from ferrule.cli import main; from ferrule.server import connections;"
        "connections.PATIENCE_SECONDS = 999; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)); sys.exit(main())"
    )
    with ServerProcess(tiny_model, program=(sys.executable, "-c", limited)) as server, ExitStack() as links:
        for _ in range(200):
            links.enter_context(socket.create_connection(("127.0.0.1", server.http.base_url.port)))
        time.sleep(3)  # until then, uvloop hangs up on those that it has no descriptor for
        assert server.http.get("/health").status_code == 200


@pytest.mark.parametrize(("path", "body"), [("/tokenize", {"prompt": "a"}), ("/detokenize", {"tokens": [5]})])
def test_tokenizing_for_an_adapter_that_is_not_loaded(tiny_model, path, body):
    with ServerThread(tiny_model, enable_lora=True) as server:
        reply = server.http.post(path, content=json.dumps(body | {"model": f"{tiny_model}:absent"}))
        assert "not loaded" in refusal(reply, 404)["message"]


@pytest.mark.parametrize("style", ["text", "json"])
def test_the_deepest_body_is_logged(tiny_model, tmp_path, style):
    flags = {"log_requests": True, "log_requests_format": style, "log_requests_target": [str(tmp_path)]}
    with ServerThread(tiny_model, **flags) as server:
        first_choice(server.complete(max_tokens=1, x=reduce(lambda inner, _: {"a": inner}, range(419), "innermost")))
    assert "innermost" in next(tmp_path.glob("*.log")).read_text() and not server.service.log.dropped
