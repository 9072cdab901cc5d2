"""What agents ask of the chat route, through the `openai` client."""

import json
import re

import openai
import pytest

from ferrule.model.formats.tools import HERMES
from ferrule.model.parser import Layout, Parser
from tests.support import CAT, events, record, refusal

ASK = {"model": "tiny", "temperature": 0, "max_tokens": 150}
HELLO = [{"role": "user", "content": "Turn the lamp on."}]
LAMP = {"type": "function", "function": {"name": "set_lamp", "parameters": record(lit={"type": "boolean"})}}
COMMAND = r'lamp "(on|off)" \d'
GRAMMAR = {"type": "grammar", "grammar": {"syntax": "regex", "definition": COMMAND}}
SHELL = {"type": "custom", "custom": {"name": "shell", "description": "Runs a command.", "format": GRAMMAR}}
GREEN = {"guided_choice": ["Green."]}
ENDLESS = {"messages": HELLO, "model": "tiny", "logit_bias": {str(CAT): 100}, "stream": True}


@pytest.fixture(scope="module")
def client(tiny):
    return openai.OpenAI(base_url=f"{tiny.url}/v1", api_key="none", max_retries=0)


def prompt_of(tiny, **fields):
    tokens = tiny.chat(**{"max_tokens": 1, "return_token_ids": True} | fields).json()["prompt_token_ids"]
    return tiny.service.model.vocabulary.decode(tokens)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop(tiny, client, streamed):
    def ask(**fields):
        if not streamed:
            return client.chat.completions.create(**ASK, **fields).choices[0]
        with client.chat.completions.stream(**ASK, **fields) as stream:
            return stream.get_final_completion().choices[0]

    strict = LAMP | {"function": LAMP["function"] | {"strict": True}}
    first = ask(messages=HELLO, tools=[strict], tool_choice="required", parallel_tool_calls=False)
    (call,) = first.message.tool_calls
    assert (first.finish_reason, list(json.loads(call.function.arguments))) == ("tool_calls", ["lit"])
    result = {"role": "tool", "tool_call_id": call.id, "content": "The lamp is green."}
    second = ask(messages=[*HELLO, first.message, result], tools=[strict], tool_choice="none", extra_body=GREEN)
    assert second.message.content == "Green."


def test_closing_a_stream_aborts_its_work(tiny, client):
    before = tiny.metric("sglang:num_aborted_requests_total")
    with client.chat.completions.create(**ENDLESS) as stream:
        next(stream)
    tiny.wait_until_idle()
    assert tiny.metric("sglang:num_aborted_requests_total") == before + 1


def test_an_error_in_a_stream_is_raised(tiny, client):
    stream = client.chat.completions.create(**ENDLESS, extra_body={"guided_regex": "( cat)+", "rid": "doomed"})
    next(stream)
    tiny.http.post("/abort_request", json={"rid": "doomed"})
    with pytest.raises(openai.APIError, match="aborted before its constrained answer was complete"):
        list(stream)


def test_a_custom_tool_gets_text_that_fits_its_grammar(tiny, client):
    ask = ASK | {
        "messages": HELLO,
        "tools": [LAMP, SHELL],
        "tool_choice": {"type": "custom", "custom": {"name": "shell"}},
    }
    message = client.chat.completions.create(**ask).choices[0].message
    (call,) = message.tool_calls
    assert (call.type, call.custom.name) == ("custom", "shell") and re.fullmatch(COMMAND, call.custom.input)
    chunks = client.chat.completions.create(**ask, stream=True)
    (delta,) = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or []]
    assert delta.custom == call.custom.model_dump()
    history = [*HELLO, message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "Done."}]
    assert json.dumps({"input": call.custom.input}) in prompt_of(tiny, messages=history)


def test_a_custom_call_comes_in_one_part_however_the_text_is_cut():
    text = HERMES.write([("shell", {"input": 'a "b"\n'}), ("other", {"x": 1}), ("shell", {"input": ""})])
    for size in (1, 7, len(text)):
        parser = Parser(Layout(tools=HERMES, names=("shell", "other"), custom_names=frozenset(["shell"])))
        calls = [call for at in range(0, len(text), size) for call in parser.feed(text[at : at + size], False).calls]
        assert [(call.index, call.custom_input) for call in calls if call.index != 1] == [(0, 'a "b"\n'), (2, "")]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"type": "grammar", "grammar": {"syntax": "lark", "definition": 'start: "a"'}}, "Lark"),
        ({"type": "grammar"}, "needs a grammar"),
        ("text", "needs a format"),
    ],
)
def test_a_custom_format_that_cannot_be_enforced(tiny, form, cause):
    error = refusal(tiny.chat(tools=[{"type": "custom", "custom": {"name": "shell", "format": form}}]))
    assert error["param"] == "tools" and cause in error["message"]


def test_verbosity_reaches_the_model(tiny):
    told = [{"role": "system", "content": "You keep a lighthouse."}, *HELLO]
    assert "lighthouse.\n\nAnswer as briefly" in prompt_of(tiny, messages=told, verbosity="low")
    assert "at length" in prompt_of(tiny, verbosity="high")
    assert prompt_of(tiny, verbosity="medium") == prompt_of(tiny)
    assert refusal(tiny.complete(verbosity="low"))["param"] == "verbosity"


def test_reasoning_tokens_are_counted_at_the_highest_effort(thinker):
    fields = {"reasoning_effort": "max", "thinking_token_budget": 3, "logit_bias": {str(CAT): 100}, "max_tokens": 30}
    usage = thinker.chat(**fields).json()["usage"]
    streamed = events(thinker.chat(**fields, n=2, stream=True, stream_options={"include_usage": True}))[-1]["usage"]
    opening = len(thinker.service.model.vocabulary.spell_with_specials("<think>"))
    assert usage["completion_tokens_details"] == {"reasoning_tokens": opening + 3}
    assert streamed["completion_tokens_details"] == {"reasoning_tokens": 2 * (opening + 3)}


@pytest.mark.parametrize(
    ("text", "max_tokens"),
    [("cat " * 9000, 1), ("cat " * 5000, 5000), ("c" * 1_000_001, 1)],
    ids=["prompt", "answer", "characters"],
)
def test_langchain_knows_an_overflow(tiny, text, max_tokens):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(base_url=f"{tiny.url}/v1", api_key="none", model="tiny", max_tokens=max_tokens)
    with pytest.raises(ContextOverflowError, match="this model's maximum context length is 8192"):  # LiteLLM's cue
        chat.invoke(text)
