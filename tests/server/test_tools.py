import json

import pytest

from tests.chat_templates import SMALL_TEMPLATES, SPECIAL_MARKS
from tests.support import SMALL, ServerThread, edit_json, events, first_choice, json_schema, record, refusal


def tool(name, **properties):
    return {
        "type": "function",
        "function": {"name": name, "description": "For the harbour.", "parameters": record(**properties)},
    }


LAMP, HORN = tool("set_lamp", lit={"type": "boolean"}), tool("horn", blasts={"enum": [1, 2, 3]})
LOG = tool("log", text={"type": "string"})
HELLO = [{"role": "user", "content": "Turn the lamp on."}]
HISTORY = [
    *HELLO,
    {
        "role": "assistant",
        "tool_calls": [{"id": "call_1", "function": {"name": "set_lamp", "arguments": '{"lit": true}'}}],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "The lamp is green."},
]
NO_EOS = {"2": -100}


def calls_of(choice):
    return [
        (each["function"]["name"], json.loads(each["function"]["arguments"]))
        for each in choice["message"]["tool_calls"]
    ]


def test_a_required_call_whole_and_streamed(client):
    ask = {"model": SMALL, "messages": HELLO, "tools": [LAMP, HORN], "temperature": 0}
    ask |= {"tool_choice": "required", "parallel_tool_calls": False}
    whole = client.chat.completions.create(**ask).choices[0]
    deltas = [
        call
        for chunk in client.chat.completions.create(**ask, stream=True)
        for call in chunk.choices[0].delta.tool_calls or []
    ]
    (call,) = whole.message.tool_calls
    assert (whole.finish_reason, whole.message.content, call.function.name) == ("tool_calls", None, "set_lamp")
    assert deltas[0].id and deltas[0].function.name == "set_lamp" and not any(delta.id for delta in deltas[1:])
    assert "".join(delta.function.arguments for delta in deltas) == call.function.arguments


def test_a_named_call_ends_stop(server):
    choice = first_choice(server.chat(tools=[LAMP, HORN], tool_choice=HORN, max_tokens=60))
    assert (calls_of(choice)[0][0], choice["finish_reason"]) == ("horn", "stop")


def test_a_tool_without_parameters(server):
    bell = {"type": "function", "function": {"name": "bell"}}
    assert calls_of(first_choice(server.chat(tools=[bell], tool_choice=bell, max_tokens=60))) == [("bell", {})]


def test_parallel_calls(server):
    fields = {"tool_choice": "required", "logit_bias": NO_EOS, "on_length": "close", "max_tokens": 100}
    choice = first_choice(server.chat(tools=[HORN], **fields))
    assert len(calls_of(choice)) > 1 and choice["closed_early"]


def test_a_cut_call_is_an_error_unless_closing_is_asked_for(server):
    fields = {"tools": [LOG], "tool_choice": LOG, "logit_bias": {"2644": 100}, "max_tokens": 50}
    assert refusal(server.chat(**fields))["param"] == "max_tokens"
    choice = first_choice(server.chat(**fields, on_length="close"))
    assert (choice["finish_reason"], choice["filled"]) == ("length", ["/text"])
    assert calls_of(choice)[0][1]["text"].startswith(" cat cat")


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_prose_is_free_and_may_be_cut(server, choice):
    answer = first_choice(server.chat(tools=[LAMP], tool_choice=choice, logit_bias={"2644": 100}, max_tokens=3))
    assert (answer["message"], answer["finish_reason"]) == ({"role": "assistant", "content": " cat cat cat"}, "length")
    assert "closed_early" not in answer


def test_tools_beside_a_response_format(server):
    fields = {
        "tools": [LAMP],
        "response_format": json_schema({"const": "fine"}),
        "max_tokens": 60,
        "parallel_tool_calls": False,
    }
    assert first_choice(server.chat(**fields, logit_bias={"18": 100}))["message"]["content"] == '"fine"'
    assert calls_of(first_choice(server.chat(**fields, logit_bias={"44": 100})))[0][0] == "set_lamp"


def test_the_built_in_prompt_shows_tools_calls_and_results(server, vocabulary):
    reply = server.chat(messages=HISTORY, tools=[LAMP], return_token_ids=True, max_tokens=1).json()
    prompt = vocabulary.decode(reply["prompt_token_ids"])
    assert json.dumps(LAMP["function"]) in prompt
    assert 'assistant\n<tool_call>\n{"name": "set_lamp", "arguments": {"lit": true}}\n</tool_call>' in prompt
    assert "user\n<tool_response>\nThe lamp is green.\n</tool_response>" in prompt


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [LAMP], "tool_choice": HORN}, "tool_choice"),
        ({"tools": [LAMP], "tool_choice": "sometimes"}, "tool_choice"),
        ({"tools": [LAMP], "tool_choice": LAMP, "guided_regex": "a"}, "tool_choice"),
        ({"tools": [LAMP, LAMP]}, "tools"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": [tool('a"b')]}, "tools"),
        ({"tools": [tool("a", b={"enum": []})]}, "tools"),
    ],
)
def test_refusals(server, fields, param):
    assert refusal(server.chat(**fields))["param"] == param


def add_token(folder, content, token_id):
    """Turns one of SmolLM2's unused special tokens into another."""
    text = (folder / "tokenizer.json").read_text()
    old = json.loads(text)["added_tokens"][token_id]["content"]
    (folder / "tokenizer.json").write_text(text.replace(json.dumps(old), json.dumps(content)))


@pytest.mark.parametrize("family", ["ministral", "qwen3.5", "gemma4"])
@pytest.mark.full
def test_the_format_comes_from_the_template(editable_model, family):
    for token_id, mark in enumerate(SPECIAL_MARKS, 3):
        add_token(editable_model, mark, token_id)
    edit_json(editable_model / "tokenizer_config.json", chat_template=SMALL_TEMPLATES[family])
    with ServerThread(editable_model) as server:
        horn = tool("horn", blasts={"enum": [2, 3]}, tune={"const": 'a "b"'})
        fields = {"messages": HISTORY, "tools": [horn], "tool_choice": horn, "max_tokens": 120, "temperature": 0}
        whole = first_choice(server.chat(**fields, reasoning_effort="none"))
        deltas = [
            each["choices"][0]["delta"] for each in events(server.chat(**fields, reasoning_effort="none", stream=True))
        ]
    assert calls_of(whole) in [[("horn", {"blasts": blasts, "tune": 'a "b"'})] for blasts in (2, 3)]
    streamed = "".join(call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", []))
    assert streamed == whole["message"]["tool_calls"][0]["function"]["arguments"]


def test_under_auto_the_arguments_of_a_call_are_constrained(editable_model):
    add_token(editable_model, "<tool_call>", 5)
    with ServerThread(editable_model) as server:
        choice = first_choice(
            server.chat(tools=[HORN], logit_bias={"5": 100}, parallel_tool_calls=False, max_tokens=60)
        )
    assert calls_of(choice)[0][1]["blasts"] in (1, 2, 3) and choice["finish_reason"] == "tool_calls"
