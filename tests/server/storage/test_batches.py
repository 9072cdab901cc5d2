import gzip
import json
import signal

import openai
import pytest

from ferrule.server.batching import lines as reading
from tests.server.storage.harness import (
    CATS,
    CHAT,
    client_of,
    ended,
    ids_in,
    jsonl,
    numbered,
    request,
    results,
    storing,
    submit,
    when,
)
from tests.support import ServerProcess, eventually, first_choice, json_schema, record, refusal

LONG = {"max_tokens": 450, "ignore_eos": True}


def answer(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def test_a_batch_answers_as_the_route_does(client, server):
    lines = numbered(40, response_format=json_schema(record(lit={"type": "boolean"})), max_tokens=20, flavour="mint")
    before = server.metric("sglang:num_requests_total")
    batch = ended(client, submit(client, lines, metadata={"job": "lamps"}))
    assert server.metric("sglang:num_requests_total") - before == 40
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"job": "lamps"}, None)
    assert batch.request_counts.to_dict() == {"total": 40, "completed": 40, "failed": 0}
    assert batch.created_at <= batch.in_progress_at <= batch.completed_at < batch.expires_at
    assert openai.types.Batch.model_validate(batch.to_dict()) == next(iter(client.batches.list(limit=1)))
    output = results(client, batch.output_file_id)
    assert [each["custom_id"] for each in output] == [line["custom_id"] for line in lines]
    assert answer(output[7]) == first_choice(server.http.post(CHAT, json=lines[7]["body"]))["message"]["content"]
    assert output[7]["response"]["ignored_fields"] == ["flavour"]
    assert batch.usage.total_tokens == sum(each["response"]["body"]["usage"]["total_tokens"] for each in output)
    with pytest.raises(openai.BadRequestError, match="its status is completed"):
        client.batches.cancel(batch.id)
    with pytest.raises(openai.BadRequestError, match="is a batch's output"):
        client.batches.create(input_file_id=batch.output_file_id, endpoint=CHAT, completion_window="24h")
    assert client.files.delete(batch.output_file_id).deleted
    with pytest.raises(openai.NotFoundError):
        client.files.content(batch.output_file_id)


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        ("/v1/completions", {"prompt": "Hi", "max_tokens": 2}),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 2}),
    ],
)
def test_other_endpoints(client, url, fields):
    batch = ended(client, submit(client, [request("a", url=url, **fields, **CATS)], url))
    assert batch.usage.output_tokens == 2 and " cat cat" in client.files.content(batch.output_file_id).text


def test_embeddings(embedder):
    client, url = client_of(embedder), "/v1/embeddings"
    (result,) = results(client, ended(client, submit(client, [request("a", url=url, input="Hi")], url)).output_file_id)
    assert result["response"]["body"]["data"] == embedder.http.post(url, json={"input": "Hi"}).json()["data"]


def test_a_bad_line_costs_only_itself(client):
    bad = {
        '{"custom_id": "cut", "body": {': "not valid JSON",
        "[1]": "should be a JSON object",
        json.dumps(request("first")): "custom_id: is that of line 1",
        json.dumps(request(None)): "custom_id: should be text",
        json.dumps(request("get") | {"method": "GET"}): "method: should be 'POST'",
        json.dumps(request("url", url="/abort_request")): "url: should be '/v1/chat/completions'",
        json.dumps(request("body") | {"body": "Hi"}): "body: should be an object",
        json.dumps(request("beside") | {"seed": 1}): "unknown key 'seed'",
        json.dumps(request("stream", stream=True)): "stream: cannot be honoured",
        json.dumps(request("top_p", top_p=7)): "top_p: should be",
        json.dumps(request("model", model="gpt-4o")): "model: does not exist",
    }
    batch = ended(client, submit(client, [request("first"), "", *bad, request(7)]))
    assert (batch.status, batch.request_counts.failed) == ("completed", len(bad))
    assert ids_in(client, batch.output_file_id) == ["first", 7]
    errors = results(client, batch.error_file_id)
    for number, (error, words) in enumerate(zip(errors, bad.values(), strict=True), 3):
        assert error["line"] == number and words in (error["error"] or error["response"]["body"]["error"])["message"]
    assert [error["response"]["status_code"] for error in errors[-2:]] == [400, 404]


TEXTS = ["Zoë's café in Málaga", "naïve résumé – déjà vu"]  # noqa: RUF001
CLEAN = jsonl(request(text, url="/v1/completions", prompt=text, echo=True, max_tokens=0) for text in TEXTS)
SAVED = {
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{repr(ending): CLEAN.replace("\n", ending).encode() for ending in ("\r\n", "\r", " \n\n", "\n\ufeff")},
    "no last newline": CLEAN.strip().encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(client, way):
    batch = ended(client, submit(client, SAVED[way], "/v1/completions"))
    output = results(client, batch.output_file_id)
    assert [each["response"]["body"]["choices"][0]["text"] for each in output] == TEXTS and not batch.error_file_id


def test_only_a_newline_ends_a_line_and_a_stray_byte_costs_only_its_own(client):
    content = jsonl(request(f"é\u2028\x85{number}") for number in range(9)).encode().replace(b'5"', b'\xff"')
    batch = ended(client, submit(client, content))
    (error,) = results(client, batch.error_file_id)
    assert (error["line"], batch.request_counts.completed) == (6, 8) and "not UTF-8" in error["error"]["message"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n", "is empty"),
        (json.dumps(numbered(2)).encode(), "one whole object on each line"),
        (json.dumps(request("a"), indent=2).encode(), "one whole object on each line"),
        (b"custom_id,text\na,Hi\n", "A batch is JSON Lines"),
        (gzip.compress(jsonl(numbered(2)).encode(), mtime=0), "packed"),
        (jsonl(numbered(41)).encode(), "more than 40 lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_batch_fails_with_the_cause(client, content, words, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINES", 40)
    batch = ended(client, submit(client, content))
    assert batch.status == "failed" and words in batch.errors.data[0].message


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"input_file_id": "file-absent"}, 404),
        ({"endpoint": "/v1/images/edits"}, 400),
        ({"completion_window": "soon"}, 400),
        ({"metadata": {"a": 1}}, 400),
        ({"output_expires_after": {"seconds": 0}}, 400),
    ],
)
def test_a_wrong_batch(server, fields, status):
    reply = server.http.post("/v1/batches", json={"input_file_id": "file-x", "endpoint": CHAT} | fields)
    assert [refusal(reply, status)["param"]] == list(fields)


def test_cancelling_keeps_what_is_done_and_names_the_rest(client, server):
    batch = submit(client, lines := [request("quick"), *numbered(300, **LONG)])
    when(client, batch, lambda now: now.request_counts.completed)
    client.files.delete(batch.input_file_id)
    batch = client.batches.cancel(batch.id)
    assert batch.status == "cancelled" and batch.cancelled_at and client.batches.cancel(batch.id) == batch
    server.wait_until_idle()
    done, rest = ids_in(client, batch.output_file_id), results(client, batch.error_file_id)
    assert done[0] == "quick" and {each["error"]["code"] for each in rest} == {"batch_cancelled"}
    assert sorted(done + [each["custom_id"] for each in rest]) == sorted(line["custom_id"] for line in lines)


def test_a_batch_that_waits_its_turn_is_read_at_once(client, server):
    ahead = submit(client, numbered(3000, **LONG))
    wrong, waiting = submit(client, b"custom_id,text"), submit(client, numbered(2))
    assert ended(client, wrong).status == "failed"
    assert when(client, waiting, lambda now: now.status == "in_progress").request_counts.total == 2
    client.files.delete(waiting.input_file_id)
    client.batches.cancel(ahead.id)
    assert ids_in(client, ended(client, waiting).output_file_id) == ["row-0", "row-1"]
    server.wait_until_idle()


def test_an_aborted_line_is_no_answer(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path, {"request_timeout": 0.01}) as server:
        batch = ended(client := client_of(server), submit(client, numbered(1, **LONG)))
        (result,) = results(client, batch.error_file_id)
    assert "was aborted" in result["response"]["body"]["error"]["message"] and not batch.output_file_id


@pytest.mark.parametrize(
    ("order", "last"),
    [({}, 2**63 - 1), ({"enable_priority_scheduling": True}, -(2**63)), ({"scheduling_policy": "fcfs"}, 0)],
)
def test_the_least_live_request_takes_the_place_of_the_most_urgent_line(tiny_model, tmp_path, order, last):
    with storing(tiny_model, tmp_path, {"max_num_seqs": 1, "max_queued_requests": 0} | order) as server:
        client, most_urgent = client_of(server), last and -1 - last
        batch = submit(client, numbered(200, priority=most_urgent, max_tokens=60, ignore_eos=True))
        eventually(lambda: server.load()[0])
        scheduler = server.service.engine.scheduler
        eventually(lambda: first_choice(server.chat(priority=last, max_tokens=2)) and scheduler.preemptions)
        assert when(client, batch, lambda now: now.request_counts.completed).request_counts.failed == 0


@pytest.mark.full
def test_a_batch_goes_on_after_a_kill_and_after_a_stop(tiny_model, tmp_path):
    lines, batch, done = numbered(300, max_tokens=12), None, 0
    for ending in (signal.SIGKILL, signal.SIGTERM):
        with ServerProcess(tiny_model, "--data-dir", tmp_path, "--api-key", "key", "--max-num-seqs", 4) as server:
            client = client_of(server, "key")
            batch = batch or submit(client, lines)
            assert client.batches.retrieve(batch.id).request_counts.completed >= done
            done = when(client, batch, lambda now, done=done: now.request_counts.completed > done + 30)
            done = done.request_counts.completed
            server.process.send_signal(ending)
            server.process.wait(30)
    with ServerProcess(tiny_model, "--data-dir", tmp_path, "--api-key", "key") as server:
        server.http.headers["Authorization"] = "Bearer key"
        batch = ended(client := client_of(server, "key"), batch)
        assert 0 < server.metric("sglang:num_requests_total") <= len(lines) - done
        output = results(client, batch.output_file_id)
        assert [each["custom_id"] for each in output] == [line["custom_id"] for line in lines]
        for index in (0, done, done + 5):
            assert answer(output[index]) == first_choice(server.chat(**lines[index]["body"]))["message"]["content"]
    assert (batch.status, batch.request_counts.completed, batch.error_file_id) == ("completed", len(lines), None)


@pytest.mark.full
def test_replicas_share_the_folder_and_the_work(tiny_model, tmp_path):
    with ServerProcess(tiny_model, "--data-dir", tmp_path, "--dp-size", 2) as server:
        client, large = client_of(server), b"0123456789" * 4_000_000  # more than any other body may have
        assert client.files.content(client.files.create(file=("a", large), purpose="batch").id).content == large
        foreign = server.http.post("/v1/files", files={"file": large}, headers={"host": "page.example"})
        assert "host name" in refusal(foreign, 403)["message"]

        # One replica could finish a short batch before the other had looked for work.
        endless = submit(client, lines := numbered(3000, **LONG))
        behind = submit(client, few := numbered(40))
        eventually(lambda: all(server.metric("sglang:num_requests_total", dp_rank=rank) for rank in "01"), 120)
        server.replicas()[0].kill()
        eventually(lambda: server.http.post(f"/v1/batches/{endless.id}/cancel").is_success)
        eventually(lambda: server.http.get(f"/v1/batches/{behind.id}").json().get("status") == "completed", 60)
        assert ids_in(client, ended(client, behind).output_file_id) == [line["custom_id"] for line in few]
        endless = ended(client, endless)
        named = ids_in(client, endless.output_file_id) + ids_in(client, endless.error_file_id)
        assert sorted(named) == sorted(line["custom_id"] for line in lines)

        def ask(rank, **fields):
            body = {"input": "Hi", "max_output_tokens": 2, "data_parallel_rank": rank} | fields
            return eventually(lambda: (reply := server.http.post("/v1/responses", json=body)).is_success and reply)

        first = ask(0).json()
        second = ask(1, previous_response_id=first["id"]).json()
        assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"]
        assert client.responses.retrieve(second["id"]).previous_response_id == first["id"]


@pytest.mark.full
def test_the_lines_of_a_dead_replica_are_answered_once(tiny_model, tmp_path):
    with ServerProcess(tiny_model, "--data-dir", tmp_path, "--dp-size", 2, "--max-num-seqs", 4) as server:
        client, lines = client_of(server), numbered(80, max_tokens=60, ignore_eos=True)
        batch = submit(client, lines)
        # Whichever has begun to answer holds a share of the lines.
        at_work = eventually(
            lambda: [rank for rank in (0, 1) if server.metric("sglang:num_requests_total", dp_rank=str(rank))], 60
        )
        server.replicas()[at_work[0]].kill()
        eventually(lambda: server.http.get(f"/v1/batches/{batch.id}").json().get("status") == "completed", 120)
        batch = ended(client, batch)
        assert ids_in(client, batch.output_file_id) == [line["custom_id"] for line in lines] and not batch.error_file_id
