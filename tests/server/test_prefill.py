"""`continue_final_message`: the constraint holds for the caller's start and the reply together."""

import json
import re

import jsonschema
import pytest

from tests.support import ServerThread, first_choice, record, refusal

PERSON = record(
    name={"type": "string", "maxLength": 8}, tags={"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}
)
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": record(id={"enum": [1, 2]})}}]


@pytest.fixture(scope="module")
def random_server(tiny_model):
    with ServerThread(tiny_model, reasoning_parser="qwen3", on_length="close") as server:
        yield server


def continued(server, start, **fields):
    messages = [{"role": "user", "content": "Dana is 41."}, {"role": "assistant", "content": start}]
    settings = {"continue_final_message": True, "add_generation_prompt": False, "seed": 1, "max_tokens": 60}
    return server.chat("", messages=messages, **settings | fields)


def contents(reply):
    assert reply.status_code == 200, reply.text
    return [choice["message"]["content"] for choice in reply.json()["choices"]]


@pytest.mark.parametrize(
    "start",
    [
        "",
        "{",
        '{"na',
        '{"name": "',
        '{"name":"Zoë',
        '\n{\n  "name": ',
        '{"name": "x", "tags": ["a", ',
        '{"name": "", "tags": []}',
    ],
)
@pytest.mark.parametrize("max_tokens", [60, 14])
def test_a_document_is_continued_closed_or_not(random_server, start, max_tokens):
    for rest in contents(continued(random_server, start, guided_json=PERSON, n=4, max_tokens=max_tokens)):
        jsonschema.validate(json.loads(start + rest), PERSON)


def test_echo_gives_the_whole_document(random_server):
    (whole,) = contents(continued(random_server, '{"name": "Da', guided_json=PERSON, echo=True))
    assert json.loads(whole)["name"].startswith("Da")


@pytest.mark.parametrize(
    ("constraint", "start", "rest"),
    [
        ({"guided_regex": r"ORD-\d{3}"}, "ORD-1", r"\d\d"),
        ({"guided_choice": ["yes", "no"]}, "y", "es"),
        ({"guided_grammar": 'root ::= "a" "b" "c"'}, "ab", "c"),
        ({"guided_choice": ["yes", "no"]}, "<think>Hm.</think>\n\nn", "o"),
        ({"guided_choice": ["yes", "no"], "thinking_token_budget": 2}, "<think>Hm", "yes|no"),
        ({"guided_choice": ["yes", "no"], "tools": TOOLS}, "ye", "s"),
    ],
)
def test_every_kind_is_continued(random_server, constraint, start, rest):
    assert re.fullmatch(rest, contents(continued(random_server, start, **constraint))[0])


def test_prose_may_stand_before_a_call(random_server):
    choice = first_choice(continued(random_server, "Let me look.", tools=TOOLS, tool_choice=TOOLS[0]))
    assert choice["message"]["tool_calls"][0]["function"]["name"] == "find"


@pytest.mark.parametrize(
    ("fields", "start", "cause"),
    [
        ({"guided_json": PERSON}, "Sure! Here", "Sure!"),
        ({"guided_json": PERSON}, '{"name": 41', "41"),
        ({"guided_json": PERSON}, '{"name": "", "tags": ["a", "a"', "no valid answer"),
        ({"tools": TOOLS}, '<tool_call>\n{"name": "', "tool call"),
    ],
)
def test_a_start_that_cannot_be_continued_is_refused(random_server, fields, start, cause):
    error = refusal(continued(random_server, start, **fields))
    assert error["param"] == "continue_final_message" and cause in error["message"]
