"""`x-quote`: a string can only be a span of the user's text."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.constraints import validation
from ferrule.constraints.regex.translate import matching
from ferrule.constraints.schema.shapes import String
from ferrule.constraints.spec import ConstraintError, Spec
from tests.support import ServerThread, first_choice, record, refusal

QUOTE = {"type": "string", "x-quote": True}
TEXT = 'Zoë said:\n"ORD-12345 is C:\\new 😀", not ORD-99 or\tORD-67890.'
ORDER = QUOTE | {"type": ["string", "null"], "pattern": r"^ORD-\d{5}$"}


@pytest.fixture(scope="module")
def random_server(tiny_model):
    with ServerThread(tiny_model, on_length="close") as server:
        yield server


def documents(server, schema, text=TEXT, **fields):
    reply = server.chat(text, guided_json=schema, **{"temperature": 5, "n": 24, "seed": 1, "max_tokens": 120} | fields)
    assert reply.status_code == 200, reply.text
    return [json.loads(choice["message"]["content"]) for choice in reply.json()["choices"]]


@settings(max_examples=400)
@given(
    st.text("ab1", max_size=12),
    st.text("ab1", max_size=2),
    st.sampled_from([".*", "a+", ".*1", "(ab)*1", "1.*1", "[ab]{2}"]),
    st.integers(0, 4),
    st.none() | st.integers(1, 5),
)
def test_the_closer_finds_a_shortest_span_just_where_one_exists(text, begun, pattern, least, most):
    spans = {text[start:end] for start in range(len(text) + 1) for end in range(start, len(text) + 1)}
    valid = [
        each
        for each in spans
        if each.startswith(begun) and re.fullmatch(pattern, each) and least <= len(each) <= (most or 99)
    ]
    found = String(matching(pattern), least, most, within=(text,)).finish(begun)
    assert found in valid and len(found) == min(map(len, valid)) if valid else found is None


@pytest.mark.parametrize("max_tokens", [120, 34])
def test_a_random_model_writes_only_spans_closed_or_not(random_server, max_tokens):
    schema = record(
        a=QUOTE | {"x-quote": "any"},
        b=QUOTE | {"minLength": 5, "maxLength": 9},
        c={"type": "array", "items": QUOTE, "minItems": 2, "maxItems": 3, "uniqueItems": True},
    )
    found = documents(random_server, schema, max_tokens=max_tokens)
    assert all(text and text in TEXT for each in found for text in (each["a"], each["b"], *each["c"]))
    assert len({each["a"] for each in found}) > 8


def test_beside_a_pattern_an_enum_and_null(random_server):
    assert set(documents(random_server, ORDER)) - {None} == {"ORD-12345", "ORD-67890"}
    assert set(documents(random_server, ORDER, "No order here, just ORD-1.")) == {None}
    assert set(documents(random_server, QUOTE | {"enum": ["said", "sang", "not"]})) == {"said", "not"}
    assert documents(random_server, QUOTE | {"minLength": len(TEXT)}, n=1) == [TEXT]
    assert (
        "no span of the user's text"
        in refusal(random_server.chat("None.", guided_json=record(order=ORDER | QUOTE)))["message"]
    )


def test_only_the_users_words_count_and_tools_quote_too(random_server):
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": f"ORD-0000{number}"} for number, role in enumerate(roles)]
    assert set(documents(random_server, ORDER | QUOTE, messages=messages)) == {"ORD-00001", "ORD-00003"}
    tools = [{"type": "function", "function": {"name": "find", "parameters": record(order=ORDER | QUOTE)}}]
    choice = first_choice(random_server.chat("ORD-54321?", tools=tools, tool_choice=tools[0], max_tokens=80))
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]) == {"order": "ORD-54321"}
    assert (
        first_choice(random_server.complete(prompt="See ORD-54321.", guided_json=ORDER | QUOTE))["text"]
        == '"ORD-54321"'
    )


@pytest.mark.parametrize(
    ("schema", "text", "named"),
    [
        ({"x-quote": "yes"}, TEXT, "x-quote"),
        ({"propertyNames": QUOTE}, TEXT, "names of properties"),
        (QUOTE, "a" * 50_001, "50000"),
    ],
)
def test_refusals(random_server, schema, text, named):
    assert named in refusal(random_server.chat(text, guided_json=schema))["message"]


def test_the_longest_text_compiles(llm):
    text = " ".join(f"item {number * 7919 % 10007}" for number in range(6000))[:50_000]
    assert llm._runtime.wait(
        llm._service.gate.compiler.compile(Spec("json", json.dumps(record(a=QUOTE, b=ORDER)), quotable=(text,)))
    ).shortest


@pytest.mark.parametrize("answer", ['{"a": "Zoe"}', '{"a": ""}'])
def test_the_final_check_knows_the_keyword(answer):
    spec = Spec("json", json.dumps(record(a=QUOTE)), quotable=(TEXT,))
    validation.check(spec, '{"a": "Zoë"}', None)
    with pytest.raises(ConstraintError, match="x-quote at #/a"):
        validation.check(spec, answer, None)
