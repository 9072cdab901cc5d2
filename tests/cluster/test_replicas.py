import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule.core import machine
from tests.server.projects.harness import Project
from tests.support import (
    SMALL,
    ServerProcess,
    events,
    eventually,
    first_choice,
    post_and_never_read,
    random_adapter,
    refusal,
    run_cli,
)

KEY = {"authorization": "Bearer key"}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def pair(logs):
    flags = ["--log-requests", "--log-requests-format", "json", "--log-requests-target", logs, "--api-key", "key"]
    environment = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with ServerProcess(SMALL, "--dp-size", 2, "--enable-lora", *flags, env=environment) as server:
        server.http.headers.update(KEY)
        yield server


def served_by_each(server):
    return [server.metric("sglang:num_requests_total", dp_rank=str(rank)) for rank in range(2)]


def loads(server):
    return [each["num_reqs"] for each in server.http.get("/get_load").json()]


def test_each_rank_answers_as_one_server_does_and_keeps_its_own_books(pair, server, logs):
    fields = {"temperature": 1, "seed": 5, "guided_regex": "[a-z ]{30}"}
    expected, before = first_choice(server.chat(**fields)), served_by_each(pair)
    for rank, name in enumerate(["data_parallel_rank", "routed_dp_rank"]):
        assert first_choice(pair.chat(**fields, **{name: rank}, rid=f"on-{rank}")) == expected
        eventually(lambda: f'"on-{rank}"' in next(logs.glob(f"*_{rank}.log")).read_text())  # noqa: B023
    reply = pair.http.post(
        "/generate", json={"text": "Hi", "data_parallel_rank": 0, "stream": True}, headers={"x-data-parallel-rank": "1"}
    )
    assert events(reply)[-1]["meta_info"]["finish_reason"]
    eventually(lambda: served_by_each(pair) == [before[0] + 1, before[1] + 2])
    assert pair.metric("vllm:generation_tokens_total", engine="1") > 0
    assert [each["dp_rank"] for each in pair.http.get("/server_info").json()["internal_states"]] == [0, 1]
    for wrong in (2, -1, "1", True):
        assert refusal(pair.complete(data_parallel_rank=wrong, stream=True))["param"] == "data_parallel_rank"


def test_extraction_and_uploads_pass_the_front(pair, server):
    body = {"texts": ["It rains.", "It is dry."], "schema": {"enum": ["wet", "dry"]}}
    expected = server.http.post("/v1/extract", json=body).json()["records"]
    for rank in (None, 0, 1):
        assert pair.http.post("/v1/extract", json=body | {"data_parallel_rank": rank}).json()["records"] == expected
    (project := Project(pair, body["schema"])).upload("a.csv", b"text\nHi")
    assert project.run()["counts"]["waiting"] == 0 and project.records()[0]["text"] == "Hi"


def test_the_rules_of_access_hold(pair):
    for path in ("/v1/completions", "/flush_cache"):
        refusal(pair.http.post(path, json={"prompt": "Hi"}, headers={"authorization": "Bearer other"}), 401)
    refusal(pair.http.post("/v1/completions", content=b" " * (33 << 20)), 413)
    refusal(pair.http.post("/v1/completions", content=b'{"data_parallel_rank'))
    assert pair.http.get("/health", headers={"authorization": ""}).status_code == 200


def test_they_have_their_own_cores_and_one_copy_of_the_weights(pair):
    first, second = pair.replicas()
    if machine.share_of_cores(1, 2, 1):
        assert not set(first.cpu_affinity()) & set(second.cpu_affinity())
    mapped = [[each for each in child.memory_maps() if each.path.endswith(".packed")] for child in (first, second)]
    assert mapped[0][0].path == mapped[1][0].path and mapped[0][0].pss < 0.6 * mapped[0][0].rss > 50e6


def test_a_prefix_returns_to_its_replica_and_a_burst_is_spread(pair):
    for rank in (0, 1, 1, 0):
        prompt = [1000 + rank] * 80
        pair.complete(prompt=prompt, max_tokens=1, data_parallel_rank=rank)
        assert (
            pair.complete(prompt=[*prompt, 7], max_tokens=1).json()["usage"]["prompt_tokens_details"]["cached_tokens"]
            == 80
        )
    with ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(pair.complete, prompt=f"Tale {n}:", max_tokens=8000, ignore_eos=True) for n in range(6)]
        eventually(lambda: sum(loads(pair)) == 6)
        assert loads(pair) == [3, 3]
        pair.http.post("/abort_request", json={"abort_all": True})
        assert {first_choice(each.result())["finish_reason"] for each in replies} == {"abort"}


def test_a_disconnect_reaches_the_replica(pair):
    body = {"prompt": "Hi", "max_tokens": 8000, "ignore_eos": True}
    with post_and_never_read(
        ("127.0.0.1", pair.http.base_url.port), "/v1/completions", body, "Authorization: Bearer key\r\n"
    ):
        eventually(lambda: sum(loads(pair)) == 1)
    eventually(lambda: loads(pair) == [0, 0] and pair.metric("vllm:kv_cache_usage_perc") == 0)


def test_a_dead_replica_fails_only_its_own_and_returns_with_its_adapters(pair, tmp_path):
    random_adapter(tmp_path, SMALL, target_modules=["q_proj"])
    assert (
        pair.http.post("/v1/load_lora_adapter", json={"lora_name": "a", "lora_path": str(tmp_path)}).status_code == 200
    )
    expected, long = (
        first_choice(pair.complete(model="a", data_parallel_rank=0)),
        {"max_tokens": 8000, "ignore_eos": True},
    )
    with ThreadPoolExecutor() as pool:
        survivor = pool.submit(pair.complete, **long, data_parallel_rank=0)
        whole, streamed = (
            pool.submit(pair.complete, **long, data_parallel_rank=1, stream=each) for each in (False, True)
        )
        body = {"input": "Hi", "ignore_eos": True, "data_parallel_rank": 1, "stream": True}
        named = pool.submit(pair.http.post, "/v1/responses", json=body)
        eventually(lambda: loads(pair) == [1, 3])
        os.kill(pair.replicas()[1].pid, signal.SIGKILL)
        assert "Replica 1" in refusal(whole.result(), 503)["message"]
        assert events(streamed.result())[-1]["error"]["code"] == 503
        *before, last = events(named.result())
        assert (last["type"], last["code"], last["sequence_number"]) == ("error", "server_error", len(before))
        assert first_choice(pair.complete(max_tokens=1)) and pair.http.get("/health").status_code == 200
        assert not survivor.done()
        pair.http.post("/abort_request", json={"abort_all": True})
        assert first_choice(survivor.result())["finish_reason"] == "abort"
    eventually(lambda: pair.metric("ferrule_replica_restarts_total", dp_rank="1") == 1, 120)
    assert pair.metric("ferrule_replica_up") == 2
    assert first_choice(pair.complete(model="a", data_parallel_rank=1)) == expected


# It kills a replica sooner, and hears of an exit late, as on a busy machine.
IMPATIENT_FRONT = """
import asyncio, sys
from ferrule import cli
from ferrule.cluster import supervisor

async def wait_longer(process, wait=asyncio.subprocess.Process.wait):
    return await asyncio.sleep(1, await wait(process))

asyncio.subprocess.Process.wait = wait_longer
supervisor._ROUNDS_BEFORE_KILLING = 5
sys.exit(cli.main())
"""


@pytest.mark.full
def test_a_suspended_replica_is_passed_over_and_in_the_end_replaced(tiny_model):
    with ServerProcess(tiny_model, "--dp-size", 2, program=(sys.executable, "-c", IMPATIENT_FRONT)) as server:
        first = server.replicas()[0]
        for resumes in (True, False):
            first.suspend()
            assert {server.http.get(path).status_code for path in ("/health", "/metrics", "/v1/models")} == {200}
            assert server.metric("ferrule_replica_up") == 1 and first_choice(server.complete(max_tokens=1))
            assert "Replica 0" in refusal(server.http.post("/configure_logging", json={}), 503)["message"]
            if resumes:
                first.resume()
            eventually(lambda: server.metric("ferrule_replica_up") == 2, 120)
            assert server.metric("ferrule_replica_restarts_total") == (not resumes)


@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.full
def test_the_replicas_drain_or_go_with_the_front(tiny_model, sign):
    with ServerProcess(tiny_model, "--dp-size", 2) as server, ThreadPoolExecutor() as pool:
        children = server.replicas()
        reply = pool.submit(server.complete, max_tokens=500, ignore_eos=True, n=16)
        eventually(lambda: sum(loads(server)))
        server.process.send_signal(sign)
        if sign == signal.SIGTERM:
            assert first_choice(reply.result())["finish_reason"] == "length" and server.process.wait(60) == 0
        eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert "Traceback" not in "".join(server.stderr)


def test_a_failed_start_is_one_line(editable_model):
    (editable_model / "config.json").write_text(json.dumps([]))
    done = run_cli("serve", editable_model, "--dp-size", 2, "--port", 0)
    assert done.returncode == 1 and "config.json is damaged" in done.stderr and len(done.stderr.splitlines()) == 1
