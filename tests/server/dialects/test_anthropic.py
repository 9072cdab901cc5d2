"""Anthropic's own client, and LangChain's, against a real server. A bias or a schema steers the random model."""

import json
import re
from typing import Literal

import anthropic
import pytest
from pydantic import BaseModel, Field

from tests.support import CAT, EOS, first_choice, record

HELLO = [{"role": "user", "content": "Turn the lamp on."}]
ASK = {"model": "tiny", "max_tokens": 120, "messages": HELLO}
GREEDY = {"temperature": 0}
CATS = GREEDY | {"logit_bias": {CAT: 100}}
FLAG = record(lit={"type": "boolean"})
LAMP = {"name": "set_lamp", "description": "Switches it.", "input_schema": FLAG}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "set_lamp", "input": {"lit": True}}
ONE_CALL = {"type": "any", "disable_parallel_tool_use": True}


class Lamp(BaseModel):
    """Switches it."""

    lit: bool
    colour: Literal["red", "green"]


def client_of(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, tiny):
    def ask(server=tiny, **fields):
        messages, fields = client_of(server).messages, ASK | {"extra_body": GREEDY} | fields
        if request.param == "whole":
            return (messages.parse if "output_format" in fields else messages.create)(**fields)
        with messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def post(server, path="/v1/messages", **fields):
    return server.http.post(path, json=ASK | fields)


def test_text_and_usage_are_those_of_the_chat_route(tiny, ask):
    chat = [{"role": "system", "content": "You keep a lighthouse. " * 4}, *HELLO]
    expected = tiny.chat(messages=chat, max_tokens=8, ignore_eos=True)
    system = [{"type": "text", "text": chat[0]["content"], "cache_control": {"type": "ephemeral"}}]
    message = ask(system=system, max_tokens=8, extra_body=GREEDY | {"ignore_eos": True})
    assert [block.text for block in message.content] == [first_choice(expected)["message"]["content"]]
    assert (message.model, message.stop_reason, message.usage.output_tokens) == ("tiny", "max_tokens", 8)
    counted = client_of(tiny).messages.count_tokens(model="tiny", system=system, messages=HELLO).input_tokens
    assert message.usage.input_tokens + message.usage.cache_read_input_tokens == counted
    assert counted == expected.json()["usage"]["prompt_tokens"] and message.usage.cache_read_input_tokens > 0


def test_the_reasons_to_stop(ask):
    stopped = ask(stop_sequences=["t c"], extra_body=CATS)
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (" ca", "stop_sequence", "t c")
    ended = ask(extra_body={"logit_bias": {EOS: 100}})
    assert (ended.content, ended.stop_reason, ended.stop_sequence) == ([], "end_turn", None)
    warmed = ask(max_tokens=0)
    assert (warmed.content, warmed.stop_reason, warmed.usage.output_tokens) == ([], "max_tokens", 0)


def test_a_schema(ask):
    assert isinstance(ask(output_format=Lamp).parsed_output, Lamp)


def test_a_final_assistant_message_is_continued_under_the_schema(ask):
    start = {"role": "assistant", "content": '{"lit": tr'}
    message = ask(messages=[*HELLO, start], output_config={"format": {"type": "json_schema", "schema": FLAG}})
    assert message.content[0].text == "ue}"


def test_an_answer_that_does_not_fit_is_an_error_unless_it_may_be_closed(ask):
    fields = {
        "output_config": {"format": {"type": "json_schema", "schema": record(note={"type": "string", "minLength": 4})}}
    }
    with pytest.raises(anthropic.APIStatusError, match="max_tokens"):
        ask(**fields, max_tokens=20, extra_body=CATS)
    closed = ask(**fields, max_tokens=20, extra_body=CATS | {"on_length": "close"})
    assert (closed.stop_reason, list(json.loads(closed.content[0].text))) == ("max_tokens", ["note"])


@pytest.mark.parametrize("choice", [ONE_CALL, {"type": "tool", "name": "set_lamp"}])
def test_a_tool_loop(tiny, ask, choice):
    first = ask(tools=[LAMP], tool_choice=choice)
    (call,) = first.content
    assert (first.stop_reason, call.name, list(call.input)) == ("tool_use", "set_lamp", ["lit"])
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is green."}
    turns = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = ask(messages=turns, tools=[LAMP], tool_choice={"type": "none"}, max_tokens=2, extra_body=CATS)
    assert second.content[0].text == " cat cat"


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_tool_runner(tiny, stream):
    asked = []

    @anthropic.beta_tool
    def set_lamp(lit: bool) -> str:
        """Switches it."""
        asked.append(lit)
        return "It is green."

    options = {"tools": [set_lamp], "tool_choice": ONE_CALL, "max_iterations": 2, "extra_body": GREEDY}
    last = client_of(tiny).beta.messages.tool_runner(**ASK, **options, stream=stream).until_done()
    assert last.stop_reason == "tool_use" and isinstance(asked[0], bool)
    assert last.usage.cache_read_input_tokens > 0


def test_the_model_sees_every_block(tiny, prompt_for):
    document = {"type": "document", "title": "Log", "source": {"type": "text", "data": "Fog at six."}}
    failed = {"type": "tool_result", "tool_use_id": "toolu_1", "is_error": True, "content": "No power."}
    turns = [
        {"role": "user", "content": [document]},
        *HELLO,
        {"role": "assistant", "content": [{"type": "text", "text": "At once."}, CALL]},
        {"role": "user", "content": [{"type": "text", "text": "Well?"}, failed]},
    ]
    tools = [LAMP | {"input_examples": [{"lit": False}], "strict": True}]
    prompt = prompt_for("/v1/messages", ASK | {"messages": turns, "tools": tools, "max_tokens": 1})
    seen = ["Switches it.", "Examples", "Log\n\nFog at six.\nTurn the lamp on.", "At once.", '{"lit": true}']
    places = [prompt.index(text) for text in [*seen, "The call failed.\nNo power.", "Well?"]]
    assert places == sorted(places)


def test_the_events_of_a_stream(thinker):
    fields = {"tools": [LAMP], "tool_choice": ONE_CALL, "thinking": {"type": "enabled", "budget_tokens": 2}, **CATS}
    reply = post(thinker, stream=True, **fields)
    frames = [frame.split("\n") for frame in reply.text.removesuffix("\n\n").split("\n\n")]
    events = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [name for name, _ in frames] == [f"event: {event['type']}" for event in events]
    steps = [(event.get("delta", {}).get("type", event["type"]), event.get("index")) for event in events]
    assert list(dict.fromkeys(steps)) == [
        ("message_start", None),
        *((name, 0) for name in ("content_block_start", "thinking_delta", "signature_delta", "content_block_stop")),
        *((name, 1) for name in ("content_block_start", "input_json_delta", "content_block_stop")),
        ("message_delta", None),
        ("message_stop", None),
    ]
    assert reply.headers["request-id"] == events[0]["message"]["id"]


def test_thinking(thinker, ask):
    fields = {"server": thinker, "output_format": Lamp, "extra_body": CATS}
    budget = {"type": "enabled", "budget_tokens": 3}
    message = ask(**fields, thinking=budget)
    assert (message.content[0].thinking, type(message.parsed_output)) == (" cat cat cat", Lamp)
    assert 3 <= message.usage.output_tokens_details.thinking_tokens < message.usage.output_tokens
    assert ask(**fields, thinking=budget | {"display": "omitted"}).content[0].thinking == ""
    assert ask(**fields, output_config={"effort": "max"}).content[0].thinking.startswith(" cat")
    for off in ({}, {"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}):
        assert [block.type for block in ask(**fields, **off).content] == ["text"]


def test_closing_a_stream_aborts_its_work(tiny):
    before = tiny.metric("sglang:num_aborted_requests_total")
    with client_of(tiny).messages.stream(**ASK | {"max_tokens": 8000}, extra_body=CATS) as stream:
        next(stream.text_stream)
    tiny.wait_until_idle()
    assert tiny.metric("sglang:num_aborted_requests_total") == before + 1


@pytest.mark.parametrize("fields", [{}, {"guided_regex": "( cat)+"}])
def test_an_abort_is_an_error(tiny, fields):
    """The clients know no stop_reason for it, and would take the part for the whole."""
    with client_of(tiny).messages.stream(**ASK | {"max_tokens": 8000, "extra_body": CATS | fields}) as stream:
        next(stream.text_stream)
        tiny.http.post("/abort_request", json={"rid": stream.request_id})
        with pytest.raises(anthropic.APIStatusError, match=r"aborted before its \w* ?answer was complete"):
            stream.get_final_message()


def test_max_tokens_is_lowered_to_the_room_that_is_left(ask):
    reply = ask(max_tokens=20_000, messages=[{"role": "user", "content": "cat " * 8150}], extra_body=CATS)
    usage = reply.usage
    assert reply.stop_reason in ("max_tokens", "model_context_window_exceeded")
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens == 8192


def test_limits_that_the_client_moves_into_descriptions_are_enforced(ask):
    class Lot(BaseModel):
        code: str = Field(pattern=r"^[A-C]{2}, id: \d$", description="Its {code}")
        size: int = Field(ge=70, le=72)
        marks: list[bool] = Field(min_length=2, max_length=2)
        name: str = Field(max_length=3)

    assert isinstance(ask(output_format=Lot).parsed_output, Lot)


def test_search_results_and_documents_are_read(prompt_for):
    content = [{"type": "text", "text": "Fog at six."}]
    found = {"type": "search_result", "source": "log.txt", "title": "The log", "content": content}
    document = {"type": "document", "title": "A note", "source": {"type": "content", "content": "Rain at nine."}}
    prompt = prompt_for("/v1/messages", {"max_tokens": 1} | blocks(found, document))
    assert re.search("The log.*log.txt.*Fog at six.*A note.*Rain at nine", prompt, re.S)


def test_a_header_line_that_changes_leaves_the_prefix_cached(ask):
    def system(number):
        lines = [f"x-anthropic-billing-header: cc_version=2.1; cch={number};", "You keep the harbour's log. " * 40]
        return [{"type": "text", "text": line} for line in lines]

    first, second = (ask(system=system(number), max_tokens=1).usage for number in (11111, 22222))
    assert second.cache_read_input_tokens >= first.input_tokens + first.cache_read_input_tokens - 16


def test_errors_have_the_clients_own_types(tiny, ask):
    with pytest.raises(anthropic.NotFoundError, match="this server has 'tiny'") as caught:
        ask(model="claude")
    assert caught.value.body["error"]["type"] == "not_found_error" and caught.value.request_id.startswith("msg_")
    with pytest.raises(anthropic.NotFoundError, match="/v1/batches"):
        client_of(tiny).messages.batches.list()


def blocks(*content, role="user"):
    return {"messages": [{"role": role, "content": list(content)}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages"),
        (blocks(CALL), "messages"),
        (blocks(CALL, role="assistant"), "messages"),
        (blocks({"type": "image", "source": {"type": "base64", "data": "AAAA"}}), "messages"),
        (blocks({"type": "document", "source": {"type": "base64", "data": "AAAA"}}), "messages"),
        (blocks({"type": "server_tool_use"}), "messages"),
        ({"system": 3}, "system"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools"),
        ({"tools": [LAMP | {"defer_loading": True}]}, "tools"),
        ({"tools": [LAMP], "tool_choice": {"type": "tool", "name": "horn"}}, "tool_choice"),
        ({"tools": [LAMP], "tool_choice": {"type": "some"}}, "tool_choice.type"),
        ({"thinking": {"type": "enabled", "budget_tokens": 5}}, "thinking"),
        ({"thinking": {"type": "between_tools"}}, "thinking.type"),
        ({"output_config": {"effort": "much"}}, "output_config.effort"),
        ({"output_config": {"task_budget": {}}}, "output_config"),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "cat"}}}}, "output_config.format"),
        ({"output_format": {"type": "json_schema", "schema": False}}, "output_format"),
        ({"mcp_servers": [{"name": "any"}]}, "mcp_servers"),
        ({"container": "any"}, "container"),
        ({"speed": "fast"}, "speed"),
    ],
)
def test_a_refusal_names_its_field(tiny, fields, param):
    reply = post(tiny, stream=True, **fields)
    error = reply.json()["error"]
    assert (reply.status_code, reply.json()["type"], error["type"]) == (400, "error", "invalid_request_error")
    assert error["param"] == param and error["message"].startswith(f"{param}: ")


def test_what_asks_for_nothing_is_taken_and_the_unknown_is_listed(tiny):
    idle = {"thinking": {"type": "adaptive"}, "service_tier": "standard_only", "metadata": {"user_id": "ada"}}
    reply = post(tiny, max_tokens=1, colour="red", **idle)
    assert (reply.status_code, reply.headers["x-ferrule-ignored-fields"]) == (200, "colour")


def test_models_are_listed(tiny):
    (model,) = client_of(tiny).models.list()
    assert (model.id, model.display_name, model.max_input_tokens) == ("tiny", "tiny", 8192)


@pytest.mark.full
def test_langchain(tiny):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.exceptions import ContextOverflowError
    from langchain_core.messages import ToolMessage

    chat = ChatAnthropic(base_url=tiny.url, api_key="none", model="tiny", temperature=0, max_tokens=120)
    for method in ("json_schema", "function_calling"):
        structured = chat.with_structured_output(Lamp, method=method)
        assert Lamp.model_validate(structured.invoke("Light it.")) == list(structured.stream("Light it."))[-1]
    called = chat.bind_tools([Lamp], tool_choice="any", parallel_tool_calls=False).invoke("Light it.")
    history = ["Light it.", called, ToolMessage("It is green.", tool_call_id=called.tool_calls[0]["id"])]
    assert chat.invoke(history, max_tokens=2, extra_body=CATS).text == " cat cat"
    with pytest.raises(ContextOverflowError):
        chat.invoke("cat " * 9000)
