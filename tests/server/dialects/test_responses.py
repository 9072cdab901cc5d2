import json

import openai
import pydantic
import pytest

from tests.support import SMALL, events, record, refusal

ASK = {"model": SMALL, "instructions": "Be brief.", "input": "What is the capital of France?", "temperature": 0}
LAMP = {"type": "function", "name": "set_lamp", "parameters": record(lit={"type": "boolean"}), "strict": True}


class City(pydantic.BaseModel):
    capital: str = pydantic.Field(max_length=12)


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
    adapter = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    assert [adapter.validate_python(event).type for event in raw] == [event["type"] for event in raw]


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
        {"previous_response_id": "resp_1"},
        {"background": True},
        {"input": [{"type": "item_reference", "id": "x"}]},
        {"input": None},
        {"tools": [{"type": "web_search"}]},
        {"text": {"formt": {}}},
        {"include": ["message.output_text.logprobs"]},
    ],
)
def test_refusals(server, fields):
    assert [refusal(server.http.post("/v1/responses", json=ASK | fields))["param"]] == list(fields)
