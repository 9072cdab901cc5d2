"""Each API key has its own stored data, aborts and caches."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.server.storage.harness import client_of, ended, numbered, storing, submit, when
from tests.support import eventually, first_choice, refusal

BRIEFLY = {"input": "Hi", "max_output_tokens": 1}


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    with storing(tiny_model, tmp_path_factory.mktemp("keyed"), api_key=["ours", "theirs"]) as server:
        yield server


@pytest.fixture(params=[("ours", "theirs"), ("theirs", "ours")], ids="-".join)
def keys(request):
    """The first key also owns what was stored without one, so each takes a turn."""
    return request.param


@pytest.fixture
def callers(server, keys):
    own, other = (httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {key}"}) for key in keys)
    with own, other:
        yield own, other


def test_files_and_batches(server, keys, callers):
    client, (_, other) = client_of(server, keys[0]), callers
    whole = ended(client, submit(client, numbered(2)))
    running = submit(client, numbered(500, max_tokens=400, ignore_eos=True))
    when(client, running, lambda now: now.status == "in_progress")
    replies = [other.get(f"/v1/batches/{whole.id}"), other.post(f"/v1/batches/{running.id}/cancel")]
    for path in (f"/v1/files/{whole.input_file_id}", f"/v1/files/{whole.output_file_id}"):
        replies += [other.get(path), other.get(f"{path}/content"), other.delete(path)]
    again = {"input_file_id": whole.input_file_id, "endpoint": whole.endpoint, "completion_window": "24h"}
    for reply in (*replies, other.post("/v1/batches", json=again)):
        assert "does not exist" in refusal(reply, 404)["message"]
    other.post("/abort_request", json={"abort_all": True})
    listed = other.get("/v1/files").text + other.get("/v1/batches").text
    assert not any(name in listed for name in (whole.id, running.id, whole.input_file_id, whole.output_file_id))
    assert client.batches.retrieve(running.id).request_counts.failed == 0
    assert client.batches.cancel(running.id).status == "cancelled"


def test_stored_responses(callers):
    own, other = callers
    response = own.post("/v1/responses", json=BRIEFLY).json()
    chat = own.post("/v1/chat/completions", json=numbered(1, store=True)[0]["body"]).json()
    paths = [f"/v1/responses/{response['id']}", f"/v1/chat/completions/{chat['id']}"]
    replies = [call(path) for path in paths for call in (other.get, other.delete)]
    for fields in ({"previous_response_id": response["id"]}, {"input": [{"id": response["output"][0]["id"]}]}):
        replies.append(other.post("/v1/responses", json=BRIEFLY | fields))
    for reply in replies:
        assert "not stored" in refusal(reply, 404)["message"]
    same_id = other.post("/v1/responses", json=BRIEFLY | {"request_id": response["id"].removeprefix("resp_")}).json()
    assert (same_id["id"], same_id["store"]) == (response["id"], True) and other.delete(paths[0]).is_success
    assert own.get(paths[0]).json() == response and own.get(paths[1]).is_success


def test_aborts(server, callers):
    own, other = callers
    body = {"prompt": [5], "max_tokens": 500, "ignore_eos": True, "n": 64, "rid": "long"}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(own.post, "/v1/completions", json=body, timeout=120)
        (job,) = eventually(lambda: [job for job in server.service.jobs.copy() if job.caller.given_id == "long"])
        for abort in ({"rid": "long"}, {"rid": job.id}, {"abort_all": True}):
            assert other.post("/abort_request", json=abort).is_success and job.abort_cause is None
        own.post("/abort_request", json={"rid": "long"})
        assert first_choice(reply.result())["finish_reason"] == "abort"


def test_cached_prefixes(callers, keys):
    def cached(caller, **fields):
        reply = caller.post("/v1/completions", json={"prompt": [len(keys[0])] * 65, "max_tokens": 1} | fields)
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    own, other = callers
    assert [cached(own), cached(own), cached(other), cached(own, cache_salt="s")] == [0, 64, 0, 0]
    assert other.post("/reset_prefix_cache").is_success
    assert [cached(own), cached(other), cached(other, cache_salt="s")] == [64, 0, 0]
