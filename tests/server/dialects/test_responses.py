import json
import re

import openai
import pydantic
import pytest

from tests.support import SMALL, ServerThread, events, record, refusal

ASK = {"model": SMALL, "instructions": "Be brief.", "input": "What is the capital of France?", "temperature": 0}
LAMP = {"type": "function", "name": "set_lamp", "parameters": record(lit={"type": "boolean"}), "strict": True}

EVENT = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)


class City(pydantic.BaseModel):
    capital: str = pydantic.Field(max_length=12)


def check_types(raw):
    assert [EVENT.validate_python(event).type for event in raw] == [event["type"] for event in raw]


def test_text_whole_and_streamed(client, server):
    whole = client.responses.create(**ASK)
    assert whole.status == "completed" and "Paris" in whole.output_text
    with client.responses.stream(**ASK) as stream:
        assert (
            "".join(event.delta for event in stream if event.type == "response.output_text.delta") == whole.output_text
        )
        assert stream.get_final_response().usage.output_tokens == whole.usage.output_tokens
    raw = events(server.http.post("/v1/responses", json=ASK | {"stream": True}))
    assert [event["sequence_number"] for event in raw] == list(range(len(raw)))
    order = "created in_progress output_item.added content_part.added output_text.delta output_text.done"
    order += " content_part.done output_item.done completed"
    assert list(dict.fromkeys(event["type"].removeprefix("response.") for event in raw)) == order.split()
    check_types(raw)


def test_parse(client):
    assert client.responses.parse(**ASK, text_format=City).output_parsed == City(capital="Paris")


def test_a_cut_answer_is_incomplete_but_a_cut_document_is_an_error(client):
    cut = client.responses.create(**ASK, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    endless = ASK | {"text": {"format": {"type": "json_schema", "name": "x", "schema": {"type": "string"}}}}
    endless |= {"max_output_tokens": 9, "extra_body": {"logit_bias": {"2644": 100}}}
    with pytest.raises(openai.BadRequestError, match="max_output_tokens"):
        client.responses.create(**endless)
    with pytest.raises(openai.APIError, match="max_output_tokens"):
        list(client.responses.create(**endless, stream=True))


def test_a_stream_that_fails_says_so_in_both_ways(server):
    endless = {"text": {"format": {"type": "json_schema", "name": "x", "schema": {"type": "string"}}}}
    endless |= {"max_output_tokens": 9, "logit_bias": {"2644": 100}, "stream": True}
    check_types(raw := events(server.http.post("/v1/responses", json=ASK | endless)))
    assert [event["sequence_number"] for event in raw] == list(range(len(raw)))
    *_, error, failed = raw
    assert (error["type"], error["code"], error["error"]["code"]) == ("error", "invalid_prompt", "invalid_prompt")
    response = failed["response"]
    assert (failed["type"], response["status"], response["output"]) == ("response.failed", "failed", [])
    assert response["error"] == {"code": "invalid_prompt", "message": error["message"]}


def test_a_custom_tool(client, server):
    grammar = {"type": "grammar", "syntax": "regex", "definition": r'say "[a-c]{3}"'}
    ask = {"model": SMALL, "tools": [{"type": "custom", "name": "shell", "format": grammar}], "temperature": 0}
    question = {"input": "Say something.", "tool_choice": {"type": "custom", "name": "shell"}}
    check_types(raw := events(server.http.post("/v1/responses", json=ask | question | {"stream": True})))
    first = client.responses.create(**ask, **question)
    (call,) = first.output
    assert (call.type, call.name) == ("custom_tool_call", "shell") and re.fullmatch(grammar["definition"], call.input)
    assert [event["delta"] for event in raw if event["type"] == "response.custom_tool_call_input.delta"] == [call.input]
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done."}
    later = {"input": [result], "previous_response_id": first.id, "tool_choice": "none", "max_output_tokens": 2}
    assert client.responses.create(**ask, **later).usage.input_tokens > first.usage.input_tokens + len("Done")


def test_the_summary_and_context_of_reasoning(tiny_model):
    template = "{# <think> enable_thinking #}{% for each in messages %}{{ each.reasoning_content }}|{% endfor %}"
    with ServerThread(tiny_model, chat_template=template, reasoning_parser="qwen3") as server:

        def ask(**fields):
            cats = {"logit_bias": {"2644": 100}, "thinking_token_budget": 3, "max_output_tokens": 12, "input": "Hi"}
            return server.http.post("/v1/responses", json=cats | fields)

        check_types(raw := events(ask(reasoning={"summary": "detailed", "effort": "max"}, stream=True)))
        deltas = [event["delta"] for event in raw if event["type"] == "response.reasoning_summary_text.delta"]
        first = raw[-1]["response"]
        thought = first["output"][0]
        assert "".join(deltas) == thought["summary"][0]["text"] == thought["content"][0]["text"] == " cat cat cat"
        assert ask().json()["output"][0]["summary"] == []
        every, current = (
            ask(previous_response_id=first["id"], reasoning={"context": context}).json()["usage"]["input_tokens"]
            for context in ("all_turns", "current_turn")
        )
        assert every > current
        for name in ("summary", "context"):
            assert refusal(ask(reasoning={name: "some"}))["param"] == f"reasoning.{name}"


def test_a_call_and_its_result(client):
    ask = {"model": SMALL, "tools": [LAMP], "temperature": 0}
    question = {"role": "user", "content": [{"type": "input_text", "text": "Turn the lamp on."}]}
    with client.responses.stream(
        **ask, input=[question], tool_choice={"type": "function", "name": "set_lamp"}
    ) as stream:
        streamed = "".join(event.delta for event in stream if event.type == "response.function_call_arguments.delta")
        (call,) = stream.get_final_response().output
    assert (call.name, call.arguments, list(json.loads(streamed))) == ("set_lamp", streamed, ["lit"])
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is on."}
    history = [question, call.model_dump(), result]
    assert (
        client.responses.create(**ask, input=history, tool_choice="none", max_output_tokens=5).output[0].type
        == "message"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"conversation": "conv_1"},
        {"truncation": "middle"},
        {"background": True},
        {"input": [{"type": "web_search_call", "id": "x"}]},
        {"input": None},
        {"tools": [{"type": "web_search"}]},
        {"text": {"formt": {}}},
        {"include": ["message.output_text.logprobs"]},
    ],
)
def test_refusals(server, fields):
    assert [refusal(server.http.post("/v1/responses", json=ASK | fields))["param"]] == list(fields)
