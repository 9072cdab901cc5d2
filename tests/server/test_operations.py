"""Control routes, access and limits."""

import json
import socket

import pytest

from ferrule.core.settings import ServerSettings
from tests.support import SMALL, ServerThread, eventually, first_choice, post_and_never_read, refusal

ENDLESS = {"prompt": "Go on", "max_tokens": 8000, "ignore_eos": True}
CHANGING = ["/abort_request", "/flush_cache", "/configure_logging", "/reset_prefix_cache", "/reset_mm_cache"]


def test_tokenize_and_back(server):
    reply = server.http.post("/tokenize", json={"prompt": "a cat", "return_token_strs": True}).json()
    assert reply == {"tokens": [81, 2644], "count": 2, "max_model_len": 8192, "token_strs": ["a", "Ġcat"]}
    assert server.http.post("/detokenize", json={"tokens": [81, 2644]}).json() == {"prompt": "a cat", "text": "a cat"}
    messages = [{"role": "user", "content": "Hi"}]
    prompt_ids = server.chat(messages=messages, max_tokens=1, return_token_ids=True).json()["prompt_token_ids"]
    assert server.http.post("/tokenize", json={"messages": messages}).json()["tokens"] == prompt_ids
    assert refusal(server.http.post("/detokenize", json={"tokens": [-1]}))["param"] == "tokens"


def test_what_a_router_asks(server):
    get = server.http.get
    assert get("/health_generate").status_code == 200
    assert get("/get_model_info").json()["architectures"] == ["LlamaForCausalLM"]
    info = get("/server_info").json()
    assert (info["model_path"], info["dp_size"], info["version"]) == (SMALL, 1, get("/version").json()["version"])
    with post_and_never_read(server.address, "/v1/completions", ENDLESS):
        eventually(lambda: get("/get_load").json()[0]["num_tokens"] > 2)
        assert get("/flush_cache").status_code == 400
    server.wait_until_idle()
    assert get("/flush_cache").status_code == 200


def test_an_api_key_guards_all_but_health_and_metrics(tiny_model):
    with ServerThread(tiny_model, ServerSettings(api_key=["secret-1", "secret-2"])) as server:
        for header in ("", "Bearer", "Bearer secret", "Basic secret-1"):
            assert refusal(server.http.get("/v1/models", headers={"Authorization": header}), 401)["type"]
        assert {server.http.post(path).status_code for path in ("/generate", *CHANGING)} == {401}
        assert {server.http.get(path).status_code for path in ("/health", "/health_generate", "/metrics")} == {200}
        info = server.http.get("/server_info", headers={"Authorization": "Bearer secret-2"})
    assert info.status_code == 200 and "secret" not in info.text


@pytest.mark.parametrize("path", CHANGING)
@pytest.mark.parametrize("headers", [{"X-Forwarded-For": "203.0.113.9"}, {"Origin": "https://example.com"}])
def test_without_a_key_only_local_programs_may_change_the_server(server, path, headers):
    assert "--api-key" in refusal(server.http.post(path, json={}, headers=headers), 403)["message"]


def test_no_cors_unless_asked(server, tiny_model):
    origin = {"Origin": "https://example.com"}
    assert "access-control-allow-origin" not in server.http.get("/v1/models", headers=origin).headers
    with ServerThread(tiny_model, ServerSettings(allowed_origins=["https://example.com"])) as other:
        assert other.http.get("/v1/models", headers=origin).headers["access-control-allow-origin"] == origin["Origin"]


def test_a_large_body_is_refused_before_it_is_read(server):
    with socket.create_connection(server.address) as link:
        link.sendall(b"POST /generate HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n")
        assert link.recv(12) == b"HTTP/1.1 413"
    assert refusal(server.http.post("/generate", content=(b" " * 2**20 for _ in range(33))), 413)
    assert refusal(server.http.post("/generate", content=b"[" + b"0," * 2**21 + b"0]"), 413)


def test_an_error_holds_the_request_id_and_stays_small(server):
    reply = server.complete(rid="mine", structured_outputs={"\x01" * 5000: 1})
    assert refusal(reply)["message"] == reply.json()["message"] and reply.json()["request_id"] == "mine"


def test_a_full_queue_is_503_with_retry_after():
    with ServerThread(max_num_seqs=1, max_queued_requests=1) as server:
        with post_and_never_read(server.address, "/v1/completions", ENDLESS | {"n": 2}):
            eventually(lambda: server.load()[:2] == (1, 1))
            reply = server.complete()
        assert refusal(reply, 503)["code"] == 503 and reply.headers["retry-after"] == "1"
        server.wait_until_idle()
        assert server.complete(max_tokens=1).status_code == 200


def test_one_large_request_does_not_keep_others_waiting():
    with (
        ServerThread(max_num_seqs=4) as server,
        post_and_never_read(server.address, "/v1/completions", ENDLESS | {"n": 9}),
    ):
        eventually(lambda: server.load()[:2] == (4, 5))
        assert first_choice(server.complete(max_tokens=2))["finish_reason"] == "length"
        assert sum(server.load()[:2]) == 9


@pytest.mark.parametrize(("higher_first", "urgent"), [(False, -1), (True, 1)])
def test_priority(higher_first, urgent):
    with (
        ServerThread(max_num_seqs=1, enable_priority_scheduling=higher_first) as server,
        post_and_never_read(server.address, "/v1/completions", ENDLESS),
    ):
        eventually(lambda: server.load()[0])
        assert server.complete(max_tokens=2, priority=urgent).status_code == 200
        assert server.metric("vllm:num_preemptions_total") == 1


@pytest.mark.full
def test_a_reader_that_stalls_gets_merged_updates_and_loses_nothing(tiny_model):
    body = {"prompt": "Hi", "max_tokens": 500, "ignore_eos": True, "n": 24, "logprobs": 20, "stream": True}
    with ServerThread(tiny_model) as server, server.http.stream("POST", "/v1/completions", json=body) as reply:
        (job,) = server.service.jobs
        eventually(job.task.done, 300)
        assert 0 < len(job._unread) <= 24
        chunks = [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")]
    assert sum(len(chunk["choices"][0]["logprobs"]["tokens"]) for chunk in chunks) == 24 * 500
