"""/v1/systemone and /v1/decisions, through the three clients."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ollama
import openai
import pytest
import typesafe_sdk

from ferrule.core.settings import ServerSettings
from ferrule.serving.job import Cause
from tests.support import SMALL, ServerThread, eventually, refusal

TEXT, LEVELS = "My kettle leaks, and I want my money back.", ["can wait", "this week", "today"]
QUESTIONS = {
    "angry": {"type": "noul", "instructions": "Is the writer angry?"},
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"repair": "for faults", "sales": None}},
    "urgency": {"type": "score", "instructions": "How urgent?", "criteria": LEVELS},
}
LISTED = [
    {"type": "predicate", "name": "angry", "instructions": "Is the writer angry?"},
    {
        "type": "choice",
        "instructions": "Which team?",
        "choices": [{"value": "repair", "description": "for faults"}, {"value": "sales"}],
    },
    {
        "type": "score",
        "instructions": [{"type": "input_text", "text": "How urgent?"}],
        "levels": [{"label": each} for each in LEVELS],
    },
]


def by_typesafe(server, state, key="none"):
    retry = typesafe_sdk.RetryPolicy(max_retries=0)
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key=key, retry=retry, timeout=120) as client:
        return client.system_one(state=state, questions=QUESTIONS)


def by_ollama(server, state, key="none"):
    return ollama.Client(server.url, headers={"authorization": f"Bearer {key}"}).systemone(
        f"{SMALL}:latest", state, QUESTIONS
    )


def by_openai(server, state, key="none"):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)
    return client.decisions.create(model=SMALL, input=state, questions=LISTED)


ERRORS = {by_typesafe: typesafe_sdk.TypeSafeAPIError, by_ollama: ollama.ResponseError, by_openai: openai.APIStatusError}


@pytest.mark.parametrize("ask", [by_typesafe, by_ollama])
def test_systemone_gives_what_python_does(server, llm, ask):
    reply, expected = ask(server, TEXT), llm.decide(TEXT, QUESTIONS)
    angry, team, urgency = (reply.answers[name] for name in QUESTIONS)
    assert angry.noul == expected["angry"].probabilities["yes"]
    assert (team.choice, team.probabilities) == (expected["team"].choice, expected["team"].probabilities)
    assert (urgency.score, urgency.confidence) == (expected["urgency"].score, expected["urgency"].confidence)
    assert list(urgency.legend.values()) == LEVELS and list(map(int, urgency.probabilities)) == [0, 1, 2]
    assert reply.model == SMALL and reply.usage.input_tokens > 0 == reply.usage.output_tokens


def test_openais_decisions_give_what_python_does(server, llm):
    reply, expected = by_openai(server, TEXT), llm.decide(TEXT, QUESTIONS)
    angry, team, urgency = reply.answers
    assert (angry.name, team.name, angry.probability) == ("angry", None, expected["angry"].score)
    assert {each.value: each.probability for each in team.probabilities} == expected["team"].probabilities
    assert [(each.label, each.value) for each in urgency.probabilities] == list(zip(LEVELS, range(3), strict=True))
    assert (team.choice, urgency.score) == (expected["team"].choice, expected["urgency"].score)
    assert reply.usage.total_tokens == reply.usage.input_tokens > 0


def test_openais_items_and_typed_choices(client, llm):
    items = [
        {"role": "user", "content": [{"type": "input_json", "data": {"order": 7}}]},
        {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "late"},
    ]
    typed = {"type": "choice", "instructions": "Late?", "choices": [{"value": each} for each in (True, "true", False)]}
    angry, late = client.decisions.create(model=SMALL, input=items, questions=[LISTED[0], typed]).answers
    transcript = 'user: {"order": 7}\nassistant: {"name": "find", "arguments": {}}\ntool: late'
    assert angry.probability == llm.decide(transcript, QUESTIONS)["angry"].score
    assert [each.value for each in late.probabilities] == [True, "true", False]


def test_typesafes_client_lists_the_models(server):
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="none") as client:
        assert [each.name for each in client.models.list().models] == [SMALL]


@pytest.mark.parametrize("ask", ERRORS)
def test_an_error_names_its_cause(server, ask):
    with pytest.raises(ERRORS[ask], match=r"(state|input).*maximum context length"):
        ask(server, "word " * 9000)


@pytest.mark.parametrize("ask", ERRORS)
def test_an_abort_is_an_error_and_frees_everything(server, ask, monkeypatch):
    runner, began, aborted = server.service.model.runner, threading.Event(), threading.Event()
    forward, before = runner.forward, server.metric("sglang:num_aborted_requests_total")
    monkeypatch.setattr(runner, "forward", lambda chunks: began.set() or (aborted.wait(30) and forward(chunks)))
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, server, f"{ask.__name__} {TEXT}" * 200)
        assert began.wait(30)
        server.http.post("/abort_request", json={"abort_all": True}).raise_for_status()
        aborted.set()
        with pytest.raises(ERRORS[ask], match=Cause.ASKED):
            asking.result()
    server.wait_until_idle()
    eventually(lambda: server.metric("sglang:num_aborted_requests_total") == before + 1)


def test_a_key_is_needed_and_keys_share_nothing(tiny_model):
    with ServerThread(tiny_model, ServerSettings(api_key=("one", "two")), served_model_name=SMALL) as keyed:
        for ask, error in ERRORS.items():
            with pytest.raises(error, match="key"):
                ask(keyed, TEXT)
        first, again, other = (by_openai(keyed, TEXT, key).usage for key in ("one", "one", "two"))
    assert first == other and again.input_tokens < first.input_tokens / 2


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"questions": []}, "questions"),
        ({"questions": [{"type": "noul", "instructions": "So?"}]}, "questions[0].type"),
        ({"questions": [LISTED[1] | {"choices": [{"value": 1}]}]}, "questions[0].choices"),
        ({"questions": [LISTED[0] | {"instructions": [{"type": "input_image"}]}]}, "questions[0].instructions"),
        ({"input": []}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input"),
        ({"stream": True}, "stream"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(server, changes, param):
    assert (
        refusal(server.http.post("/v1/decisions", json={"input": TEXT, "questions": LISTED} | changes))["param"]
        == param
    )
