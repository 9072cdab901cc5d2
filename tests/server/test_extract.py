"""POST /v1/extract"""

import asyncio
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import LLM
from ferrule.core.settings import ServerSettings
from ferrule.server.extraction import requests
from tests.extraction import test_tagger
from tests.support import (
    EMBEDDER,
    ServerThread,
    eventually,
    evidence_of,
    post_and_never_read,
    random_adapter,
    record,
    refusal,
)

PATH = "/v1/extract"
QUOTE = {"type": "string", "x-quote": True}
SCHEMA = record(order=QUOTE | {"pattern": r"^ORD-\d+$"}, is_late={"type": "boolean"})
EXAMPLES = [
    {"text": f"Where is ORD-{number}?", "data": {"order": f"ORD-{number}", "is_late": True}} for number in (1, 2)
]
ENDLESS = record(story={"type": "string", "minLength": 400})


@pytest.fixture(scope="module")
def served(tiny_model, tmp_path_factory):
    random_adapter(adapter := tmp_path_factory.mktemp("adapter"), tiny_model)
    settings = {"enable_lora": True, "lora_modules": {"own": str(adapter)}, "max_queued_requests": 10}
    with ServerThread(tiny_model, ServerSettings(encoder="none"), grammar_timeout=3, **settings) as server:
        yield server


@pytest.fixture
def lessons(monkeypatch):
    """The number of examples in each teaching."""
    counts, fit = [], requests.fit

    def counting(task, examples, *arguments):
        counts.append(len(examples))
        return fit(task, examples, *arguments)

    monkeypatch.setattr(requests, "fit", counting)
    return counts


def ask(server, **fields):
    return server.http.post(PATH, json={"texts": ["It is ORD-7."], "schema": SCHEMA} | fields)


def extracted(server, **fields):
    reply = ask(server, **fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def side_threads_are_idle():
    frames = sys._current_frames()
    threads = [each for each in threading.enumerate() if each.name.startswith(("ferrule-extract", "ferrule-fit"))]
    return not any(
        step.name == "run_to_end" for each in threads for step in traceback.extract_stack(frames[each.ident])
    )


def test_records_are_those_of_the_library_and_a_bad_text_fails_alone(served, tiny_model):
    texts = ["😀𐐀 sent ORD-12 back", " ", "No order here", "x" * 100_001, "Long ago. " * 200 + "It was ORD-5."]
    before = served.metric("vllm:request_success_total"), served.metric("vllm:generation_tokens_total")
    reply = extracted(served, texts=texts, examples=EXAMPLES, request_id="mine")
    with LLM(tiny_model, encoder=None) as llm:
        expected = llm.extract(texts[::4], SCHEMA, examples=EXAMPLES, details=True, use_tqdm=False)
    for found, local in zip(reply["records"][::4], expected, strict=True):
        assert found == {"index": found["index"], "status": "ok", "data": local.value} | evidence_of(local)
    assert reply["records"][0]["fields"]["order"]["spans"] == [[8, 14]]
    for found, cause in zip(reply["records"][1:4], ("empty", "no span", "100000 characters"), strict=True):
        assert (found["status"], found["confidence"]) == ("error", 0) and cause in found["error"]
    assert [each["index"] for each in reply["records"]] == [*range(5)] and reply["id"] == "extract-mine"
    assert served.metric("vllm:request_success_total") - before[0] == 1
    assert served.metric("vllm:generation_tokens_total") - before[1] == reply["usage"]["completion_tokens"] > 0


def test_the_same_examples_are_learnt_once(served, lessons):
    examples = [*EXAMPLES, {"text": "Hello", "data": {"order": "ORD-3", "is_late": False}}]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: extracted(served, examples=examples), range(3)))
    assert lessons == [2]
    assert all("item 3, is left out: its quote" in reply["warnings"][0] for reply in replies)
    for number in range(20):
        extracted(served, texts=" ", instructions=f"Schemas alone push out no examples, {number}")
    for change in ({}, {"cache_salt": "other"}, {"model": "own"}, {"examples": EXAMPLES[:1]}):
        extracted(served, **{"examples": examples} | change)
    assert [count for count in lessons if count] == [2, 2, 2, 1]


def test_dates_a_locale_an_adapter_and_mistakes(served):
    schema = record(day={"type": "string", "x-parse": "date"}) | {"requried": []}
    unsure, sure = (extracted(served, texts="Due 01/02/2024", schema=schema, locale=each) for each in (None, "en-GB"))
    assert "2024-01-02 or 2024-02-01" in unsure["records"][0]["error"]
    assert sure["records"][0]["data"] == {"day": "2024-02-01"}
    assert ['write "required"' in each for each in sure["warnings"]] == [True]
    plain, adapted = extracted(served), extracted(served, model="own")
    assert adapted["model"] == "own" and adapted["records"] != plain["records"]
    assert ask(served, encoder="some/model").headers["x-ferrule-ignored-fields"] == "encoder"


def multiplying(width, depth):
    """Each level refers to the next one `width` times."""
    levels = {
        f"d{level}": {
            "type": "object",
            "properties": {"long" * 99 + str(each): {"$ref": f"#/$defs/d{level + 1}"} for each in range(width)},
        }
        for level in range(depth)
    }
    return {"$ref": "#/$defs/d0", "$defs": levels | {f"d{depth}": {"type": "null"}}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"texts": []}, "at least 1"),
        ({"texts": [1]}, "string"),
        ({"texts": ["a"] * 1025}, "1024"),
        ({"texts": ["a" * 100_000] * 11}, "1000000"),
        ({"schema": None}, "required"),
        ({"schema": "examples/ticket.py:Ticket"}, "dictionary"),
        ({"schema": {"type": "thing"}}, "thing"),
        ({"schema": {"$ref": "other.json"}}, "other.json"),
        ({"schema": multiplying(30, 6)}, "too many fields"),
        ({"examples": "examples/labelled.jsonl"}, "list"),
        ({"examples": EXAMPLES * 1001}, "2000"),
        ({"examples": [{"text": "a" * 100_001}]}, "100000"),
        ({"examples": [{"data": {}}]}, "item 1"),
        ({"examples": [{"text": "Hi", "data": {"colour": 1}}]}, "colour"),
        ({"locale": "nowhere"}, "en-GB"),
        ({"stream": True}, "not supported"),
        ({"max_tokens": 10_000}, "room for 511"),
        ({"data_parallel_rank": 3}, "from 0 to 0"),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else each,
)
def test_what_is_wrong_for_every_text_is_refused_by_name(served, fields, cause):
    error = refusal(ask(served, **fields))
    assert error["param"] == next(iter(fields)) and cause in error["message"]


def test_too_few_tokens_are_explained_without_another_routes_words(served):
    (found,) = extracted(served, max_tokens=2)["records"]
    assert "max_tokens: leaves room for 2 tokens" in found["error"] and "guided_json" not in found["error"]


def test_a_model_must_be_served(served, tiny_model):
    assert refusal(ask(served, model=EMBEDDER), 404)["param"] == "model"
    assert "not loaded" in refusal(ask(served, lora_path=str(tiny_model)), 404)["message"]


@pytest.mark.parametrize("how", ["disconnect", "route"])
def test_its_texts_fill_the_queue_and_an_abort_ends_them_all(served, how):
    body = {"texts": ["Once"] * 500, "schema": ENDLESS, "request_id": "long"}
    before = served.metric("sglang:num_aborted_requests_total")
    with post_and_never_read(served.address, PATH, body) as link:
        eventually(lambda: served.load()[0])
        assert sum(served.load()[:2]) <= 16 and "queue is full" in refusal(served.complete(), 503)["message"]
        if how == "route":
            served.http.post("/abort_request", json={"rid": "long"})
            assert b" 400 " in link.recv(100)
    served.wait_until_idle()
    eventually(side_threads_are_idle)
    assert served.metric("sglang:num_aborted_requests_total") - before == 1


@pytest.mark.full
def test_a_pattern_that_backtracks_is_stopped_and_holds_up_nobody(served):
    schema = record(word={"type": "string", "pattern": "^(a|aa)+$"})
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, served, schema=schema, examples=[{"text": "Hi", "data": {"word": "a" * 90 + "!"}}] * 50)
        eventually(lambda: served.service.jobs)
        assert extracted(served)["records"][0]["data"]["order"] == "ORD-7"
        assert "--grammar-timeout" in refusal(slow.result())["message"]
    eventually(side_threads_are_idle)


@pytest.mark.full
def test_the_encoder_learns_to_tag_within_its_limits(tiny_model):
    task = {"schema": test_tagger.SCHEMA, "examples": list(test_tagger.examples())[:40]}
    with ServerThread(tiny_model) as server:
        assert extracted(server, texts=" ", **task)["usage"]["total_tokens"] > 0  # the generator has had its trial
        reply = extracted(server, texts="This is Ada Lowe. In ORD-900, the toaster and the kettle broke.", **task)
        assert reply["records"][0]["data"] == {"name": "Ada Lowe", "things": ["toaster", "kettle"], "order": "ORD-900"}
        assert reply["usage"]["total_tokens"] == 0 and not reply["warnings"]
        huge = record(topic={"enum": [f"topic number {number}" for number in range(1001)]})
        assert "1000 labels" in extracted(server, texts=" ", schema=huge)["warnings"][0]


def test_one_keys_fittings_leave_room_for_anothers(tiny_model, monkeypatch):
    async def fit(task, examples, backend, encoders, notify):
        started.append(examples[0].text)
        while "greedy" in examples[0].text and not release.is_set():
            await asyncio.sleep(0.01)
        return await usual(task, [], backend, encoders, notify)

    def send(key, number=0):
        body = {"texts": " ", "schema": {"const": 1}, "examples": [{"text": f"{key} {number}", "data": 1}] * 20}
        return server.http.post(PATH, json=body, headers={"Authorization": f"Bearer {key}"}).status_code

    started, release, usual = [], threading.Event(), requests.fit
    monkeypatch.setattr(requests, "fit", fit)
    with (
        ServerThread(tiny_model, ServerSettings(api_key=["greedy", "modest"])) as server,
        ThreadPoolExecutor(5) as pool,
    ):
        flood = [pool.submit(send, "greedy", number) for number in range(5)]
        try:
            eventually(lambda: len(server.service.jobs) == 5 and len(started) == 2)
            assert send("modest") == 200 and len(started) == 3
        finally:
            release.set()
        assert [each.result() for each in flood] == [200] * 5
