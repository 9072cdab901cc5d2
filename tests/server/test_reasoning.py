import json

import httpx
import pytest

from ferrule import LLM
from ferrule.constraints.steering import Steering
from ferrule.constraints.thought import Thought
from ferrule.model.formats.thoughts import THOUGHT_FORMATS
from tests.constraints.harness import Harness, spec_of
from tests.support import ServerThread, events, first_choice, record, refusal, run_cli

FLAG = record(lit={"type": "boolean"})
CATS = {"logit_bias": {"2644": 100}, "max_tokens": 60}


@pytest.fixture(scope="module")
def thinker(tiny_model):
    with ServerThread(tiny_model, reasoning_parser="qwen3") as server:
        yield server


def test_the_constraint_starts_after_a_thought_of_the_given_length(thinker):
    fields = {"guided_json": FLAG, "thinking_token_budget": 3, **CATS}
    choice = first_choice(thinker.chat(**fields))
    message = choice["message"]
    assert message["reasoning"] == message["reasoning_content"] == " cat cat cat"
    assert (list(json.loads(message["content"])), choice["finish_reason"]) == (["lit"], "stop")
    deltas = [chunk["choices"][0]["delta"] for chunk in events(thinker.chat(**fields, stream=True))]
    for key in ("reasoning", "content"):
        assert "".join(delta.get(key, "") for delta in deltas) == message[key]


def test_a_budget_without_a_constraint(thinker):
    message = first_choice(thinker.chat(thinking_token_budget=1, **CATS))["message"]
    assert message["reasoning"] == " cat" and message["content"].startswith(" cat cat")


def test_an_endless_thought_leaves_room_for_the_answer(thinker):
    reply = thinker.chat(guided_json=FLAG, **CATS)
    assert list(json.loads(first_choice(reply)["message"]["content"])) == ["lit"]
    assert reply.json()["usage"]["completion_tokens"] <= 60
    choice = first_choice(thinker.chat(guided_json=FLAG, on_length="error", **CATS))
    assert (list(json.loads(choice["message"]["content"])), choice["finish_reason"]) == (["lit"], "stop")


@pytest.mark.parametrize("off", [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}])
def test_thinking_can_be_turned_off(thinker, off):
    assert "reasoning" not in first_choice(thinker.chat(guided_json=FLAG, **off, **CATS))["message"]


def test_the_model_can_end_its_own_thought(vocabulary):
    harness = Harness(vocabulary)
    answer = Steering(harness.compile(spec_of(FLAG)), vocabulary, "json", True)
    thought = Thought(THOUGHT_FORMATS["qwen3"], True, None, answer, vocabulary)
    wish = 'Not {"lit": 3} </ think.</think>\n\n{"lit": false}'
    assert harness.write(None, harness.wanting(wish), 60, constraint=thought)[0] == wish


@pytest.mark.full
def test_a_thought_comes_back_through_the_responses_api(tiny_model):
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "thought-words"}]}
    call = {"type": "function_call", "call_id": "call_1", "name": "bell", "arguments": "{}"}
    items = [{"role": "user", "content": "Ring."}, thought, call, {"type": "function_call_output", "output": "Rung."}]
    template = "{# <think> enable_thinking #}{{ raise_exception(messages[1].reasoning_content) }}"
    with ServerThread(tiny_model, chat_template=template) as server:
        reply = httpx.post(f"{server.url}/v1/responses", json={"input": items})
    assert "thought-words" in refusal(reply)["message"]


@pytest.mark.full
def test_extraction_can_turn_thinking_on_or_off(tiny_model, tmp_path):
    template = "{{ raise_exception('switch-' ~ enable_thinking) }}"
    with LLM(str(tiny_model), chat_template=template) as llm:
        for thinking in (True, False):
            assert f"switch-{thinking}" in llm.extract("It is lit.", FLAG, thinking=thinking, use_tqdm=False)[0].reason
    (schema := tmp_path / "schema.json").write_text(json.dumps(FLAG))
    (texts := tmp_path / "in.csv").write_text("text\nIt is lit.\n")
    with ServerThread(tiny_model, chat_template=template) as server:
        done = run_cli("extract", "--schema", str(schema), "--url", server.url, str(texts), "--thinking", "off")
    assert "switch-False" in done.stdout + done.stderr
