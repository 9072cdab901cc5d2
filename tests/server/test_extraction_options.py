"""The fields that extraction relies on: `return_token_probs`, `null_bias` and `quote_from`."""

import json
import math

import pytest

from tests.support import ServerThread, first_choice, record

QUOTE = {"type": "string", "x-quote": True}


@pytest.fixture(scope="module")
def random_server(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def test_a_probability_is_the_share_among_the_allowed_tokens(random_server):
    allowed = [300, 400, 500]
    fields = {"allowed_token_ids": allowed, "max_tokens": 1, "temperature": 0, "return_token_probs": True}
    probs = {}
    for token in allowed:
        choice = first_choice(random_server.chat(**fields | {"allowed_token_ids": [token]}, logprobs=True))
        probs[token] = math.exp(choice["logprobs"]["content"][0]["logprob"])
        assert choice["token_probs"][0][1] == pytest.approx(1)
    ((_, prob),) = first_choice(random_server.chat(**fields))["token_probs"]
    assert prob == pytest.approx(max(probs.values()) / sum(probs.values()), rel=1e-3)


def test_forced_tokens_are_certain_and_lengths_add_up(random_server):
    schema = record(a_long_forced_name={"enum": ["é", "b"]})
    choice = first_choice(
        random_server.chat(guided_json=schema, return_token_probs=True, return_token_details=True, max_tokens=40)
    )
    assert sum(length for length, _ in choice["token_probs"]) == len(choice["message"]["content"].encode())
    by_origin = [
        (each["origin"], prob) for each, (_, prob) in zip(choice["token_details"], choice["token_probs"], strict=True)
    ]
    assert {prob for origin, prob in by_origin if origin == "forced"} == {1}
    assert min(prob for _, prob in by_origin) < 1


def test_null_bias_empties_its_own_fields_and_no_other(server):
    schema = record(note=QUOTE | {"type": ["string", "null"]}, a={"type": ["string", "null"]}, b={"type": "array"})
    fields = {"guided_json": schema, "max_tokens": 40, "on_length": "close"}
    reply = server.chat("Ada says null", null_bias={"a": 100, "b": 100}, **fields)
    plain = server.chat("Ada says null", **fields)
    biased, unbiased = (json.loads(first_choice(each)["message"]["content"]) for each in (reply, plain))
    assert biased == {"note": unbiased["note"], "a": None, "b": []}


def test_quotes_can_come_from_the_last_message_alone(random_server):
    messages = [
        {"role": role, "content": text} for role, text in [("user", "one"), ("assistant", "x"), ("user", "two")]
    ]
    reply = random_server.chat(messages=messages, guided_json=QUOTE, quote_from="last", n=8, temperature=9, seed=1)
    assert {choice["message"]["content"] for choice in reply.json()["choices"]} == {'"two"'}
