"""One contract for every backend, through the real pool and engine."""

import json
import re

import pytest

from ferrule import LLM, FerruleError, Refusal, SamplingParams, StartupError
from ferrule.constraints import backends
from tests.support import SMALL, record

QUESTION = [{"role": "user", "content": "Is Paris in France? Answer in JSON."}]


@pytest.fixture(scope="module", params=["guidance", "xgrammar", "outlines", "lm-format-enforcer"])
def backend(request):
    with LLM(SMALL, grammar_backend=request.param, grammar_timeout=60) as llm:
        yield request.param, llm


def ask(llm, max_tokens=60, **constraint):
    params = SamplingParams(temperature=0.7, seed=1, n=2, max_tokens=max_tokens, structured_outputs=constraint)
    return llm.chat(QUESTION, params)[0].outputs


def test_schemas_regexes_and_choices(backend):
    _, llm = backend
    for output in ask(llm, json=record(answer={"type": "boolean"}, city={"enum": ["Paris", "Rome"]})):
        assert (sorted(json.loads(output.text)), output.finish_reason) == (["answer", "city"], "stop")
    assert all(re.fullmatch("[A-F]{2}-[0-9]{3}", output.text) for output in ask(llm, regex="[A-F]{2}-[0-9]{3}"))
    assert all(output.text in ("qzv", "a.b") for output in ask(llm, choice=["qzv", "a.b"]))


def test_grammars_and_tools_work_or_are_refused(backend):
    name, llm = backend
    tool = {"type": "function", "function": {"name": "say", "parameters": record(yes={"type": "boolean"})}}
    if name in ("outlines", "lm-format-enforcer"):
        with pytest.raises(Refusal, match="not supported"):
            ask(llm, grammar='root ::= "a"')
        return
    assert {output.text for output in ask(llm, grammar='root ::= "ebb" | "flood"')} <= {"ebb", "flood"}
    (result,) = llm.chat(QUESTION, SamplingParams(temperature=0), tools=[tool], tool_choice=tool)
    assert list(json.loads(result.outputs[0].tool_calls[0]["function"]["arguments"])) == ["yes"]


def test_what_cannot_be_closed_is_an_error(backend):
    _, llm = backend
    schema = {"type": "array", "items": {"type": "integer"}, "minItems": 30}
    with pytest.raises(Refusal, match="max_tokens"):
        ask(llm, 10, json=schema)


def test_a_wrong_constraint_is_refused(backend):
    with pytest.raises(Refusal, match=r"structured_outputs\.regex"):
        ask(backend[1], regex="(a")


def test_the_final_check_catches_a_keyword_that_the_backend_ignores(backend):
    name, llm = backend
    schema = {"type": "array", "items": {"enum": ["a"]}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    with pytest.raises(FerruleError, match="uniqueItems") as caught:
        ask(llm, json=schema)
    assert caught.value.status == (400 if name == "guidance" else 500)


def test_none_refuses_every_constraint(tiny_model):
    with LLM(tiny_model, grammar_backend="none") as llm, pytest.raises(Refusal, match="--grammar-backend none"):
        ask(llm, choice=["a"])


def test_a_backend_that_is_not_installed_stops_the_launch(tiny_model, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", lambda name: False)
    with pytest.raises(StartupError, match=r"\[grammars\]"):
        LLM(tiny_model, grammar_backend="outlines")
