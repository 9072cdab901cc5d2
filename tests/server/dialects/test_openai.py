import datetime
import enum
import json

import openai
import pydantic
import pytest

from tests.support import CAT, SMALL, events, first_choice, json_schema, record, refusal


class Speed(enum.Enum):
    standard = "standard"
    express = "express"


class Order(pydantic.BaseModel):
    customer: str = pydantic.Field(max_length=30)
    quantity: int = pydantic.Field(ge=1, le=99)
    speed: Speed
    due: datetime.date | None


def test_the_stock_client_parses_into_a_pydantic_model(client):
    messages = [{"role": "user", "content": "Extract as JSON: customer Ada, quantity 3, speed express."}]
    reply = client.chat.completions.parse(model=SMALL, messages=messages, response_format=Order, temperature=0)
    order = reply.choices[0].message.parsed
    assert (order.customer, order.quantity, order.speed) == ("Ada", 3, Speed.express)


def test_a_chat_stream_adds_up_to_the_whole_answer(client):
    ask = {"model": SMALL, "messages": [{"role": "user", "content": "Write 你好 and an emoji."}], "max_tokens": 24}
    ask |= {"seed": 3, "n": 2, "logprobs": True, "top_logprobs": 2}
    whole = client.chat.completions.create(**ask)
    *chunks, last = client.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [entry for part in parts[1:] for entry in part.logprobs.content] == choice.logprobs.content
        assert [part.finish_reason for part in parts if part.finish_reason] == [choice.finish_reason]


def test_completions_take_batches_of_text_and_ids(client, vocabulary):
    texts = ["One, two, three,", "A, B, C,"]
    for prompt in (texts, [vocabulary.encode(text) for text in texts]):
        reply = client.completions.create(model=SMALL, prompt=prompt, n=2, max_tokens=1, temperature=0)
        assert [(each.index, each.text) for each in reply.choices] == list(enumerate([" four", " four", " D", " D"]))
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (12, 4)


def test_completions_default_to_16_tokens(server):
    assert server.complete(ignore_eos=True).json()["usage"]["completion_tokens"] == 16


def test_echo_scores_the_prompt(server):
    choice = first_choice(server.complete(prompt="One, two", echo=True, logprobs=1, max_tokens=0))
    logprobs = choice["logprobs"]
    assert (choice["text"], logprobs["tokens"], logprobs["text_offset"]) == (
        "One, two",
        ["One", ",", " two"],
        [0, 3, 4],
    )
    assert logprobs["token_logprobs"][0] is None and logprobs["token_logprobs"][2] < 0


def test_a_stream_never_splits_a_character(server):
    shape = json_schema({"const": "みどり😀"})
    chunks = events(server.complete(stream=True, max_tokens=40, logprobs=0, response_format=shape))
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == '"みどり😀"'


def test_a_stream_never_leaks_the_start_of_a_stop_string(server):
    chunks = events(server.complete(stream=True, logit_bias={CAT: 100}, stop="t cat c"))
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == " ca"
    assert chunks[-1]["choices"][0]["stop_reason"] == "t cat c"


def test_stops_and_eos_cannot_cut_a_document(server):
    fields = {"stop": [",", '"'], "logit_bias": {"2": 100}, "stop_token_ids": [28], "max_tokens": 40}
    shape = json_schema(record(a={"type": "boolean"}, b={"type": "string", "maxLength": 5}))
    choice = first_choice(server.chat(response_format=shape, **fields))
    assert (json.loads(choice["message"]["content"]).keys(), choice["finish_reason"]) == ({"a", "b"}, "stop")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("schema", [{"type": "banana"}, {"$ref": "#/$defs/absent"}, "{", record(a={"enum": []}), None])
def test_a_schema_that_does_not_compile_gets_400(server, schema, stream):
    assert refusal(server.chat(response_format=json_schema(schema), stream=stream))["param"] == "response_format"


def test_models_and_health(server, client):
    assert [model.id for model in client.models.list()] == [SMALL]
    assert client.models.retrieve(SMALL).max_model_len == 8192
    assert server.http.get("/health").status_code == 200
    with pytest.raises(openai.NotFoundError, match="other"):
        client.completions.create(model="other", prompt="Hi")
    assert refusal(server.http.get("/v1/nothing"), 404)["type"] == "NotFoundError"


def test_unknown_fields_are_listed(server):
    reply = server.complete(max_tokens=1, **{"colour": 1, "é\n": 2, "user": "ada"})
    assert reply.headers["x-ferrule-ignored-fields"] == "colour, %C3%A9%0A"
