"""`x-parse` outside extraction. Each text has one quote that fits, so the random model has no choice."""

import json

import pytest

from tests.support import ServerThread, events, first_choice, record, refusal

AMOUNT = record(total={"type": "number", "x-parse": "amount"})
DAY = record(day={"type": "string", "format": "date", "x-parse": "date"})
PAY = {"type": "function", "function": {"name": "pay", "parameters": AMOUNT}}


@pytest.fixture(scope="module")
def tiny(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def ask(server, text, **fields):
    return server.chat(text, **{"max_tokens": 80} | fields)


def test_the_caller_gets_the_value_whole_and_streamed(tiny):
    assert first_choice(ask(tiny, "-$7", guided_json=AMOUNT))["message"]["content"] == '{"total": -7}'
    chunks = events(ask(tiny, "($7)", guided_json=AMOUNT, stream=True))
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == '{"total": -7}'
    assert first_choice(tiny.complete(prompt="$7k", guided_json=AMOUNT, max_tokens=80))["text"] == '{"total": 7000}'


@pytest.mark.parametrize("choice", [PAY, "required"])
def test_in_a_call(tiny, choice):
    reply = ask(tiny, "-$7", tools=[PAY], tool_choice=choice, parallel_tool_calls=False)
    assert json.loads(first_choice(reply)["message"]["tool_calls"][0]["function"]["arguments"]) == {"total": -7}


def test_two_readings_need_a_locale(tiny):
    assert "locale" in refusal(ask(tiny, "3/4/2025", guided_json=DAY))["message"]
    reply = ask(tiny, "3/4/2025", guided_json=DAY, locale="en-GB")
    assert first_choice(reply)["message"]["content"] == '{"day": "2025-04-03"}'


def test_the_value_is_held_to_the_callers_limits(tiny):
    positive = record(total=AMOUNT["properties"]["total"] | {"minimum": 0})
    assert "total" in refusal(ask(tiny, "-$7", guided_json=positive))["message"]
