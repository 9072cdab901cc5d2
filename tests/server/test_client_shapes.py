"""What real clients send, though no specification has it."""

import json

import pytest

from tests.support import ServerThread, first_choice, record, refusal, tool

DIGIT = record(n={"type": "integer", "minimum": 1, "maximum": 9})
REMOTE = record(a={"$ref": "https://example.com/a.json"})


@pytest.fixture(scope="module")
def random_server(tiny_model):
    with ServerThread(tiny_model) as server:
        yield server


def check(server, **fields):
    return server.http.post("/v1/constraints/check", json=fields).json()


@pytest.mark.parametrize("tools", [{}, {"tools": []}, {"tools": None}])
def test_auto_with_no_tools_is_a_plain_request(random_server, tools):
    assert first_choice(random_server.chat(tool_choice="auto", max_tokens=2, **tools))["finish_reason"] == "length"
    assert refusal(random_server.chat(tool_choice="required", **tools))["param"] == "tool_choice"


def test_json_object_with_a_schema_is_held_to_it(random_server):
    reply = random_server.chat(response_format={"type": "json_object", "schema": DIGIT}, max_tokens=20)
    assert 1 <= json.loads(first_choice(reply)["message"]["content"])["n"] <= 9


@pytest.mark.parametrize(
    ("schema", "shortest"),
    [
        ({"type": "OBJECT", "properties": {"type": {"type": "STRING"}}, "required": ["type"]}, {"type": ""}),
        ({"type": "dict", "properties": {"a": {"type": "list", "items": None}}, "required": ["a"]}, {"a": []}),
        ({"type": None, "properties": {"a": {"const": None, "enum": None}}, "required": ["a"]}, {"a": None}),
        (
            {
                "type": ["Object", None],
                "properties": {"a": {"const": {"type": "STRING", "b": None}}},
                "required": ["a"],
            },
            {"a": {"type": "STRING", "b": None}},
        ),
    ],
)
@pytest.mark.full
def test_null_keywords_and_other_spellings_of_types(random_server, schema, shortest):
    tools = [tool("run", schema | {"additionalProperties": False})]
    needed = check(random_server, tools=tools, tool_choice=tools[0])["shortest_tokens"]
    reply = random_server.chat(tools=tools, tool_choice=tools[0], max_tokens=needed, on_length="close")
    assert json.loads(first_choice(reply)["message"]["tool_calls"][0]["function"]["arguments"]) == shortest
    assert check(random_server, guided_json=schema)["accepted"]


@pytest.mark.parametrize(("result", "shown"), [(None, "null"), ({"on": False}, '{"on": false}'), (3, "3")])
def test_a_tools_result_may_be_any_json(random_server, result, shown):
    def tokens(content):
        call = {"id": "1", "type": "function", "function": {"name": "lamp", "arguments": "{}"}}
        messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": content}]
        return random_server.http.post("/tokenize", json={"messages": messages}).json()["tokens"]

    assert tokens(result) == tokens(shown)


def test_one_odd_tool_does_not_block_the_others(random_server):
    tools = [tool("odd", REMOTE), tool("good", DIGIT)]
    (narrowed,) = check(random_server, tools=tools)["narrowed"]
    assert narrowed["pointer"] == "odd#" and "is remote" in narrowed["loss"]
    replies = [
        random_server.chat(
            tools=tools,
            tool_choice="required",
            parallel_tool_calls=False,
            on_length="close",
            max_tokens=40,
            seed=seed,
            temperature=50,
        )
        for seed in range(12)
    ]
    served = [first_choice(reply)["message"]["tool_calls"][0] for reply in replies if reply.status_code == 200]
    errors = [reply.json()["error"]["message"] for reply in replies if reply.status_code != 200]
    assert {call["function"]["name"] for call in served} == {"good"}
    assert errors and all("in the call of odd" in error for error in errors)
    assert "in odd, $ref" in refusal(random_server.chat(tools=tools, tool_choice=tools[0]))["message"]


def test_the_verdict_warns_of_mistakes_accepted_or_not(random_server):
    tools = [tool("find", {"city": "string"}), tool("good", DIGIT)]
    verdict = check(random_server, guided_json=DIGIT | {"requried": []}, tools=tools)
    assert verdict["accepted"] and [each["pointer"] for each in verdict["warnings"]] == ["#", "find#"]
    verdict = check(random_server, guided_json={"type": "json_schema", "json_schema": {"schema": DIGIT}})
    assert not verdict["accepted"] and "wrapper" in verdict["warnings"][0]["message"]
