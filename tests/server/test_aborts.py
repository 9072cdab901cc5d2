"""Every way to abort, in every state: one final event, one count, and every page back."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ferrule.serving.job import Cause
from tests.support import SLOW_SCHEMA, ServerThread, events, eventually, first_choice, post_and_never_read, refusal

ENDLESS = {"prompt": [5] * 40, "max_tokens": 400, "ignore_eos": True, "n": 2, "rid": "victim"}
ABORTS = "sglang:num_aborted_requests_total"


class Stepper:
    """Lets the engine take one step at a time."""

    def __init__(self, server):
        self._server, self._turns, self._free = server, threading.Semaphore(0), threading.Event()
        runner = server.service.model.runner
        forward = runner.forward
        self.steps = 0

        def gated(chunks):
            while not (self._free.is_set() or self._turns.acquire(timeout=0.01)):
                pass
            self.steps += 1
            return forward(chunks)

        runner.forward = gated

    def until(self, condition):
        eventually(lambda: condition() or self._turn())

    def _turn(self):
        self._turns.acquire(blocking=False)
        self._turns.release()

    def free(self):
        self._free.set()


@pytest.fixture(scope="module")
def small(tiny_model):
    settings = {"max_num_seqs": 4, "max_num_batched_tokens": 16, "enable_prefix_caching": False, "grammar_timeout": 600}
    with ServerThread(tiny_model, **settings) as server:
        yield server


@contextmanager
def in_state(server, state, start):
    """Starts the victim, and holds the engine once the victim is in that state."""
    forward, scheduler = server.service.model.runner.forward, server.service.engine.scheduler
    stepper, bystanders = Stepper(server), []

    def crowd_in():
        for _ in range(2):
            bystanders.append(
                post_and_never_read(server.address, "/v1/completions", ENDLESS | {"rid": "other", "priority": -1})
            )
        stepper.until(lambda: sum(each.request.priority < 0 for each in scheduler.running) == 4)

    def victims():
        return [each for each in scheduler.running + scheduler.waiting if not each.request.priority]

    try:
        if state == "waiting":
            crowd_in()
        start(
            {"prompt": [5] * 100}
            if state == "prefilling"
            else {"guided_json": SLOW_SCHEMA}
            if state == "compiling"
            else {}
        )
        job = eventually(lambda: next((job for job in list(server.service.jobs) if job.id == "victim"), None))
        if state == "compiling":
            eventually(lambda: server.service.gate.compiler._under_way)
        else:
            reached = {"waiting": lambda each: not each.computed, "prefilling": lambda each: 0 < each.computed < 100}
            stepper.until(
                lambda: len(victims()) == 2 and any(map(reached.get(state, lambda each: each.computed > 42), victims()))
            )
        if state == "preempted":
            crowd_in()
            assert all(each.started and not each.pages for each in victims())
        yield job
        eventually(lambda: job.abort_cause)
        steps = stepper.steps
        stepper.until(lambda: not victims() or stepper.steps > steps + 2)
        assert not victims(), "the work did not stop within a step"
        eventually(job.task.done)
    finally:
        for link in bystanders:
            link.close()
        stepper.free()
        server.wait_until_idle()
        server.service.model.runner.forward = forward


@pytest.mark.parametrize("state", ["compiling", "waiting", "prefilling", "decoding", "preempted"])
@pytest.mark.parametrize("how", ["disconnect", "by id"])
@pytest.mark.parametrize("stream", [False, True])
def test_every_state(small, state, how, stream):
    started, counted = [], small.metric(ABORTS)

    def start(fields):
        body = ENDLESS | fields | {"stream": stream}
        if how == "disconnect":
            started.append(post_and_never_read(small.address, "/v1/completions", body))
        else:
            started.append(pool.submit(small.complete, **body))

    with ThreadPoolExecutor() as pool, in_state(small, state, start) as job:
        if how == "disconnect":
            started[0].close()
        else:
            assert small.http.post("/abort_request", json={"rid": "victim"}).content == b""
    assert job.abort_cause == (Cause.DISCONNECT if how == "disconnect" else Cause.ASKED)
    assert small.metric(ABORTS) == counted + 1 + 2 * (state in ("waiting", "preempted"))  # and the two bystanders
    assert not small.service.gate.compiler._under_way
    if how == "by id" and state == "compiling":
        assert "aborted" in refusal(started[0].result())["message"]
    elif how == "by id":
        replies = events(started[0].result()) if stream else [started[0].result().json()]
        ends = [
            (each["index"], each["finish_reason"])
            for reply in replies
            for each in reply["choices"]
            if each["finish_reason"]
        ]
        assert sorted(ends) == [(0, "abort"), (1, "abort")]


def aborted_while_running(server, path, body, abort):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.http.post, path, json=body)
        eventually(lambda: any(job.completion_tokens for job in list(server.service.jobs)))
        server.http.post("/abort_request", json=abort)
        return reply.result()


def test_a_cut_constrained_answer_is_an_error_on_v1_but_not_on_generate(server):
    params = {"regex": "( cat| dog){1500}", "logit_bias": {"2644": 100}}
    body = {"prompt": "Hi", "max_tokens": 8000, **params}
    assert "aborted" in refusal(aborted_while_running(server, "/v1/completions", body, {"abort_all": True}))["message"]
    *_, last = events(aborted_while_running(server, "/v1/completions", body | {"stream": True}, {"abort_all": True}))
    assert last["error"]["code"] == 400
    body = {"text": "Hi", "sampling_params": params | {"max_new_tokens": 8000}}
    reply = aborted_while_running(server, "/generate", body, {"abort_all": True}).json()
    assert reply["text"].startswith(" cat") and reply["meta_info"]["finish_reason"]["type"] == "abort"


def test_one_prompt_of_a_batch(server):
    params = [{"max_new_tokens": count, "ignore_eos": True} for count in (8000, 80)]
    body = {"text": ["Hi", "Ho"], "rid": ["a", "b"], "sampling_params": params}
    replies = aborted_while_running(server, "/generate", body, {"rid": "a"}).json()
    assert [each["meta_info"]["finish_reason"]["type"] for each in replies] == ["abort", "length"]


def test_request_timeout():
    with ServerThread(request_timeout=0.5) as server:
        assert first_choice(server.complete(max_tokens=8000, ignore_eos=True))["finish_reason"] == "abort"
        assert "--request-timeout" in refusal(server.complete(guided_json=json.dumps(SLOW_SCHEMA)))["message"]
        server.wait_until_idle()
        assert server.metric(ABORTS) == 2


def test_an_unknown_id_is_no_error_but_a_missing_one_is(server):
    assert server.http.post("/abort_request", json={"rid": "nobody"}).status_code == 200
    assert refusal(server.http.post("/abort_request", json={}))["param"] == "rid"


@pytest.mark.parametrize("route", ["/v1/completions", "/generate"])
def test_an_abort_ends_the_final_checks(server, route):
    fields = {"regex": "(?!(a|aa)+b)a{90}", "n": 3}  # easy to write, and endless to check
    bodies = {
        "/v1/completions": {"prompt": "a", "max_tokens": 100, **fields},
        "/generate": {"text": "a", "sampling_params": {"max_new_tokens": 100, **fields}},
    }
    checkers = server.service.gate.compiler._checkers
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(server.http.post, route, json=bodies[route])
        eventually(lambda: checkers._running)
        server.http.post("/abort_request", json={"abort_all": True})
    if route == "/generate":
        assert [each["meta_info"]["finish_reason"]["type"] for each in asked.result().json()] == ["abort"] * 3
    else:
        assert "an abort was asked for" in refusal(asked.result())["message"]
    eventually(lambda: not checkers._running and not checkers._waiting)
