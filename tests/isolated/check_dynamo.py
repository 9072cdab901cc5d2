import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.isolated.fleet import Frontend, fleet, free_port, started
from tests.runners.test_ranks import followers
from tests.support import (
    CAT,
    SMALL,
    ServerThread,
    events,
    eventually,
    first_choice,
    json_schema,
    post_and_never_read,
    record,
)

PERSON = record(name={"type": "string", "maxLength": 20}, age={"type": "integer"})
STORY = record(story={"type": "string", "minLength": 1500})
TEXT = "Describe, as JSON, the keeper of the lighthouse on the northern rock. She is Ada Lowe, and she is 36 years old."
TOOLS = [{"type": "function", "function": {"name": "save", "parameters": PERSON}}]
REQUESTS = [
    {},
    {"temperature": 1, "seed": 7, "top_k": 20, "n": 2, "frequency_penalty": 0.5},
    {"response_format": json_schema(PERSON), "max_tokens": 60},
    {"guided_json": PERSON, "guided_whitespace_pattern": " ?", "max_tokens": 60},
    {"guided_regex": "[A-Z][a-z]+ is [0-9]{2}"},
    {"guided_choice": ["Ada", "Bob"]},
    {"guided_grammar": 'root ::= "yes" | "no"'},
]
ENDLESS = {"max_tokens": 4000, "ignore_eos": True}


@pytest.fixture(scope="module")
def split():
    with fleet(*(["--role", role, "--dyn-tool-call-parser", "hermes"] for role in ("prefill", "decode"))) as frontend:
        yield frontend


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    log = ["--log-requests", "--log-requests-format", "json"]
    with fleet(log, log, log) as frontend:
        yield frontend


def written(reply):
    assert reply.status_code == 200, reply.text
    choices = sorted(reply.json()["choices"], key=lambda choice: choice["index"])
    scored = [
        [(each["token"], pytest.approx(each["logprob"], rel=1e-6)) for each in choice["logprobs"]["content"]]
        for choice in choices
    ]
    return [(choice["message"]["content"], choice["finish_reason"]) for choice in choices], scored


def computed(worker):
    return worker.metric("vllm:prompt_tokens_total") - worker.metric("vllm:prefix_cache_hits_total")


def is_idle(worker):
    return worker.metric("vllm:kv_cache_usage_perc") == worker.metric("vllm:num_requests_running") == 0


def busy_worker(frontend):
    live = [each for each in frontend.workers if each.process.poll() is None]
    return eventually(lambda: next((each for each in live if each.metric("vllm:num_requests_running")), None))


@pytest.mark.parametrize("number", range(len(REQUESTS)))
def test_split_unsplit_and_stand_alone_write_the_same_tokens(split, unsplit, server, number):
    text, fields = f"{number}. {TEXT}", REQUESTS[number] | {"logprobs": True, "top_logprobs": 1}
    decode = split.workers[1]
    before = computed(decode), decode.metric("ferrule_handover_pages_total")
    alone = server.chat(text, **fields)
    choices, scored = written(alone)
    for frontend in (split, unsplit):
        reply = frontend.chat(text, **fields)
        assert (
            written(reply)[0] == choices
            and reply.json()["usage"]["completion_tokens"] == alone.json()["usage"]["completion_tokens"]
        )
        assert [[(token, logprob.expected) for token, logprob in each] for each in written(reply)[1]] == scored
    assert computed(decode) - before[0] <= 16 < alone.json()["usage"]["prompt_tokens"] - 32
    assert decode.metric("ferrule_handover_pages_total") > before[1]
    eventually(lambda: all(map(is_idle, split.workers)), 10)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"guided_grammar": "root ::= ("}, "grammar"),
        ({"guided_regex": "(a"}, "regex"),
        ({"guided_json": PERSON, "stop": ","}, "stop"),
        ({"guided_json": PERSON, "max_tokens": 3}, "max_tokens"),
        ({"guided_json": {"customer": "string"}}, "enforces nothing"),
    ],
)
def test_refusals_are_400(split, unsplit, stream, fields, named):
    for frontend in (split, unsplit):
        reply = frontend.chat(TEXT, **{"max_tokens": 60} | fields, stream=stream)
        assert reply.status_code == 400 and named in reply.text, reply.text
    eventually(lambda: all(map(is_idle, split.workers)), 10)


@pytest.mark.parametrize("has_parser", [True, False], ids=["structural tags", "schemas"])
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "save"}}])
def test_a_tool_call_is_whole_or_is_not_passed_as_one(split, unsplit, has_parser, choice):
    frontend = split if has_parser else unsplit
    call = first_choice(frontend.chat(TEXT, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False, max_tokens=80))
    assert json.loads(call["message"]["tool_calls"][0]["function"]["arguments"]).keys() == {"name", "age"}
    long = [{"type": "function", "function": {"name": "save", "parameters": record(story={"type": "string"})}}]
    room = 20 if has_parser or choice == "required" else 9
    cut = frontend.chat("Tell a long story.", tools=long, tool_choice=choice, max_tokens=room)
    assert cut.status_code == 400 and "max_tokens" in cut.text, cut.text


def test_an_answer_that_does_not_fit_is_an_error(split, unsplit):
    for frontend in (split, unsplit):
        reply = frontend.chat(TEXT, guided_json=PERSON, max_tokens=14)
        assert reply.status_code == 400 and "raise it from 14" in reply.text, reply.text


def test_auto_reaches_both_workers_as_a_structural_tag(split):
    before = [worker.metric("ferrule_grammar_compilations_total") for worker in split.workers]
    first_choice(split.chat(TEXT, tools=TOOLS, tool_choice="auto"))
    assert [worker.metric("ferrule_grammar_compilations_total") - 1 for worker in split.workers] == before


def test_a_stop_string_allowed_ids_and_a_priority(unsplit, server):
    assert first_choice(unsplit.chat(allowed_token_ids=[CAT], max_tokens=2))["message"]["content"] == " cat cat"
    assert (
        first_choice(unsplit.chat(stop="a"))["message"]["content"]
        == first_choice(server.chat(stop="a"))["message"]["content"]
    )
    first_choice(unsplit.chat(nvext={"agent_hints": {"priority": 5}}))
    eventually(lambda: any('"priority": -5' in line for worker in unsplit.workers for line in worker.stdout))


def test_repeated_prefixes_return_to_their_worker(unsplit):
    def served():
        return [worker.metric("vllm:prompt_tokens_total") for worker in unsplit.workers]

    def rank_for(prefix, tail):
        before = served()
        salt = {"cache_salt": prefix} if prefix < "c" else {}
        first_choice(unsplit.complete(prompt=f"{prefix} " * 100 + tail, max_tokens=1, **salt))
        return next(rank for rank, count in enumerate(served()) if count > before[rank])

    homes = {prefix: rank_for(prefix, "first") for prefix in ("cat", "dog", "fox", "owl", "ant", "bee")}
    time.sleep(1)  # events travel apart from replies
    for tail in ("second", "third", "fourth"):
        assert {prefix: rank_for(prefix, tail) for prefix in homes} == homes


@pytest.mark.parametrize("stage", [0, 1], ids=["during prefill", "during decode"])
def test_a_disconnect_frees_both_workers(split, stage):
    """The frontend lets a prefill finish, and cancels the decode that follows."""
    worker, decode = split.workers[stage], split.workers[1]
    aborted = decode.metric("sglang:num_aborted_requests_total")
    body = {"model": SMALL, "prompt": "pear " * (100 if stage else 700), "stream": True} | ENDLESS
    with post_and_never_read(split.address, "/v1/completions", body, "Content-Type: application/json\r\n"):
        eventually(lambda: worker.metric("vllm:num_requests_running"))
    eventually(
        lambda: all(map(is_idle, split.workers)) and decode.metric("sglang:num_aborted_requests_total") > aborted, 25
    )


def test_sigterm_drains(unsplit):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(unsplit.chat, max_tokens=300, ignore_eos=True)
        (worker := busy_worker(unsplit)).process.terminate()
        assert reply.result().json()["usage"]["completion_tokens"] == 300
    assert worker.process.wait(30) == 0
    assert all(first_choice(unsplit.chat(max_tokens=1)) for _ in range(4))


def test_a_killed_worker_gives_errors_and_no_broken_document(unsplit):
    body = {
        "model": SMALL,
        "messages": [{"role": "user", "content": "Tell a story."}],
        "response_format": json_schema(STORY),
    }
    with unsplit.http.stream("POST", "/v1/chat/completions", json=body | {"stream": True, "max_tokens": 4000}) as reply:
        next(lines := reply.iter_lines())
        busy_worker(unsplit).process.kill()
        frames = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "error" in frames[-1] and not any(
        choice.get("finish_reason") for each in frames for choice in each.get("choices", ())
    )
    eventually(lambda: all(unsplit.chat(guided_choice=["a", "b"]).status_code == 200 for _ in range(4)), 90)


def test_a_killed_decode_worker_fails_a_whole_answer(split):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(split.chat, response_format=json_schema(STORY), max_tokens=4000)
        eventually(lambda: split.workers[1].metric("vllm:num_requests_running"))
        split.workers[1].process.kill()
        assert reply.result().status_code >= 500


def test_workers_of_two_ranks_hand_over_and_leave_with_a_killed_rank(tiny_model):
    def answers(server):
        requests = [{"guided_json": PERSON, "max_tokens": 30}, {"guided_regex": "[a-z]{9}"}, {"max_tokens": 4}]
        return [first_choice(server.chat(TEXT, **fields))["message"]["content"] for fields in requests]

    with ServerThread(tiny_model, dtype="float32", kv_cache_dtype="float32") as alone:
        expected = answers(alone)
    flags = ["--tensor-parallel-size", 2, "--runner", "gpu", "--kernel", "torch"]
    with fleet(*(["--role", role, *flags] for role in ("prefill", "decode")), model=tiny_model) as frontend:
        decode = frontend.workers[1]
        before = computed(decode), decode.metric("ferrule_handover_pages_total")
        assert answers(frontend) == expected
        assert computed(decode) - before[0] <= 3 * 16 and decode.metric("ferrule_handover_pages_total") > before[1]
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(frontend.chat, max_tokens=450, ignore_eos=True)
            eventually(lambda: decode.metric("vllm:num_requests_running"))
            (rank,) = followers(psutil.Process(decode.process.pid))
            rank.kill()
            assert reply.result().status_code >= 500
        assert decode.process.wait(60) == 1


def test_the_workers_own_tokenizer_and_tools(server):
    with fleet(["--use-worker-tokenizer", "--on-length", "close"]) as frontend:
        for fields in (
            *REQUESTS[:3],
            {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 80},
        ):
            ours, alone = (first_choice(each.chat(TEXT, **fields)) for each in (frontend, server))
            assert (ours["message"].get("content"), ours["finish_reason"]) == (
                alone["message"]["content"],
                alone["finish_reason"],
            )
        assert ours["message"]["tool_calls"][0]["function"] == alone["message"]["tool_calls"][0]["function"]
        streamed = "".join(
            choice["text"]
            for each in events(frontend.complete(stream=True, max_tokens=9))
            for choice in each["choices"]
        )
        assert streamed == first_choice(server.complete(max_tokens=9))["text"]
        assert frontend.chat(guided_regex="(a", stream=True).status_code == 400
        closed = first_choice(frontend.chat(TEXT, guided_json=PERSON, max_tokens=14))
        assert closed["finish_reason"] == "length" and "age" in json.loads(closed["message"]["content"])


def test_a_constraint_begins_after_the_thought_and_a_refusal_prints_no_traceback():
    with fleet(["--dyn-reasoning-parser", "qwen3", "--dyn-tool-call-parser", "hermes"]) as frontend:

        def ask(**fields):
            brief = {"nvext": {"max_thinking_tokens": 3}, "max_tokens": 80}
            return first_choice(frontend.chat(TEXT, **brief | fields))["message"]

        thought = ask(guided_regex="Ada|Bob")
        assert thought["content"] in ("Ada", "Bob") and 0 < len(thought["reasoning_content"].split()) <= 3
        assert ask(guided_regex="Ada|Bob", max_tokens=20, nvext={})["content"] in ("Ada", "Bob")
        at_once = ask(guided_regex="Ada|Bob", chat_template_kwargs={"enable_thinking": False})
        assert at_once["content"] in ("Ada", "Bob") and not at_once.get("reasoning_content")
        called = ask(tools=TOOLS, tool_choice="required", parallel_tool_calls=False)
        assert called["reasoning_content"] and called["tool_calls"][0]["function"]["name"] == "save"
        for stream in (False, True):
            refused = frontend.chat(guided_regex="(a", stream=stream)
            assert refused.status_code == 400 and "regex" in refused.text, refused.text
    assert "Traceback" not in "".join(frontend.workers[0].stderr)


def test_the_example():
    frontend = Frontend(port := free_port())
    environment = {"PORT": str(port), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with started("examples/cluster/start.sh", SMALL, env=environment) as script:
        frontend.wait_until_ready()
        assert first_choice(frontend.chat(guided_choice=["yes"]))["message"]["content"] == "yes"
    assert script.returncode == 0
