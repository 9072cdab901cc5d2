"""Ollama's own client, and LangChain's, against a real server. The model is random, so a bias or a schema steers it."""

import json
from typing import Literal

import httpx
import numpy as np
import ollama
import pytest
from pydantic import BaseModel

from ferrule.server.dialects.ollama.history import chat_messages
from tests.support import EMBEDDER, first_choice, record

HELLO = [{"role": "user", "content": "Turn the lamp on."}]
FEW = {"temperature": 0, "num_predict": 6}
ENOUGH = FEW | {"num_predict": 150}
ENDLESS = "[a-z ]+~"  # one token in thousands would end it


class Lamp(BaseModel):
    """Switches it."""

    lit: bool
    colour: Literal["red", "green"]


def set_lamp(lit: bool, dimmed: bool | Literal["a little"] | None = None) -> str:
    """Switches it."""
    return "It is green."


def client_of(server, **body):
    """`body` is added to each request, since the client has no way to send more fields."""

    def extended(request):
        return httpx.Request(request.method, request.url, json=json.loads(request.content) | body)

    return ollama.Client(host=server.url, auth=extended if body else None)


@pytest.fixture(params=["whole", "streamed"])
def chat(request, tiny):
    def chat(server=tiny, body=None, **fields):
        client, fields = (
            client_of(server, **body or {}),
            {"model": "tiny", "messages": HELLO, "options": ENOUGH} | fields,
        )
        if request.param == "whole":
            return client.chat(**fields)
        *lines, last = client.chat(**fields, stream=True)
        assert last.done and not any(line.done for line in lines) and not last.message.content
        last.message.content = "".join(line.message.content for line in lines)
        last.message.thinking = "".join(line.message.thinking or "" for line in lines) or None
        last.message.tool_calls = [call for line in lines for call in line.message.tool_calls or []] or None
        last.logprobs = [each for line in lines for each in line.logprobs or []] or None
        return last

    return chat


def test_options_act_as_the_chat_routes_fields_do(tiny, chat):
    same = {"seed": 7, "temperature": 0.9, "top_k": 30, "top_p": 0.95, "min_p": 0.01, "presence_penalty": 0.5}
    expected = tiny.chat(messages=HELLO, max_tokens=6, repetition_penalty=1.3, logprobs=True, top_logprobs=2, **same)
    options = same | {"num_predict": 6, "repeat_penalty": 1.3, "num_ctx": 2048, "mirostat": 0}
    reply = chat(model="tiny:latest", options=options, logprobs=True, top_logprobs=2)
    choice = first_choice(expected)
    assert (reply.model, reply.message.content, reply.done_reason) == ("tiny", choice["message"]["content"], "length")
    assert [each.logprob for each in reply.logprobs] == [each["logprob"] for each in choice["logprobs"]["content"]]
    assert (reply.prompt_eval_count, reply.eval_count) == (expected.json()["usage"]["prompt_tokens"], 6)
    assert 0 < reply.prompt_eval_duration + reply.eval_duration <= reply.total_duration


def test_a_format(chat):
    reply = chat(format=Lamp.model_json_schema())
    assert Lamp.model_validate_json(reply.message.content) and reply.done_reason == "stop"
    assert isinstance(
        json.loads(chat(format="json", options=FEW | {"num_predict": 20}, body={"on_length": "close"}).message.content),
        dict,
    )


def test_an_answer_that_does_not_fit_is_an_error(chat):
    with pytest.raises(ollama.ResponseError, match=r"options\.num_predict"):
        chat(format=record(note={"type": "string", "pattern": f"^{ENDLESS}$"}), options=FEW | {"num_predict": 20})


def test_unicode_line_breaks_do_not_split_a_line(chat):
    text = "a\u2028b\u2029c\x85d"
    assert chat(body={"guided_choice": [text]}).message.content == text


def test_a_tool_loop(chat):
    first = chat(tools=[set_lamp], body={"tool_choice": "required", "parallel_tool_calls": False, "on_length": "close"})
    (call,) = first.message.tool_calls
    assert call.function.name == "set_lamp" and isinstance(call.function.arguments["lit"], bool)
    result = {"role": "tool", "tool_name": "set_lamp", "content": set_lamp(**call.function.arguments)}
    assert chat(messages=[*HELLO, first.message, result], tools=[set_lamp], options=FEW).message.content


def test_results_are_paired_with_their_calls():
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("lamp", "horn", "lamp")]
    results = [{"role": "tool", "tool_name": "horn"}, {"role": "tool"}, {"role": "tool", "tool_name": "lamp"}]
    calling, *answers = chat_messages([{"role": "assistant", "tool_calls": calls}, *results])
    lamp, horn, again = (call["id"] for call in calling["tool_calls"])
    assert [each["tool_call_id"] for each in answers] == [horn, lamp, again] and len({lamp, horn, again}) == 3


def test_think(thinker, chat):
    fields = {"server": thinker, "format": Lamp.model_json_schema()}
    for think in (True, "high", None):
        message = chat(**fields, think=think, body={"thinking_token_budget": 3}).message
        assert message.thinking and Lamp.model_validate_json(message.content)
    assert chat(**fields, think=False).message.thinking is None


def test_generate_and_its_context(tiny, prompt_for):
    client = client_of(tiny)
    first = client.generate("tiny", "Hello.", system="Be kind.", options=FEW)
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hello."}]
    assert first.response == client.chat("tiny", messages, options=FEW).message.content
    lines = list(client.generate("tiny", "Hello.", system="Be kind.", options=FEW, stream=True))
    assert ("".join(line.response for line in lines), lines[-1].context) == (first.response, first.context)
    prompt = prompt_for("/api/generate", {"prompt": "Again.", "context": first.context, "options": FEW})
    assert prompt.index("Hello.") < prompt.index(first.response) < prompt.index("Again.")
    raw = client.generate("tiny", "The harbour was", raw=True, options=FEW)
    assert (raw.response, raw.context) == (first_choice(tiny.complete(max_tokens=6))["text"], None)


def test_it_streams_unless_told_not_to(tiny):
    reply = tiny.http.post("/api/chat", json={"messages": HELLO, "options": FEW | {"num_gpu": 0}, "keep_alive": 0})
    assert reply.headers["content-type"] == "application/x-ndjson" and reply.text.endswith("}\n")
    assert reply.headers["x-ferrule-ignored-fields"] == "options.num_gpu, keep_alive"


def test_a_request_without_a_prompt_finds_the_model_loaded(tiny):
    client = client_of(tiny)
    assert client.generate("tiny").done_reason == client.chat("tiny", keep_alive="1h").done_reason == "load"
    assert [line.done_reason for line in client.chat("tiny", stream=True)] == ["load"]


def test_closing_a_stream_aborts_its_work(tiny):
    before = tiny.metric("sglang:num_aborted_requests_total")
    lines = client_of(tiny, guided_regex=ENDLESS).chat("tiny", HELLO, stream=True, options=FEW | {"num_predict": -1})
    next(lines)
    lines.close()
    tiny.wait_until_idle()
    assert tiny.metric("sglang:num_aborted_requests_total") == before + 1


def test_an_abort_fails_a_constrained_answer(tiny):
    lines = client_of(tiny, rid="doomed", guided_regex=ENDLESS).chat(
        "tiny", HELLO, stream=True, options={"temperature": 0}
    )
    next(lines)
    tiny.http.post("/abort_request", json={"rid": "doomed"})
    with pytest.raises(ollama.ResponseError, match="aborted before its constrained answer was complete"):
        list(lines)


def test_an_unknown_model(chat):
    with pytest.raises(ollama.ResponseError, match="this server has 'tiny'") as caught:
        chat(model="llama3")
    assert caught.value.status_code == 404


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("chat", {"messages": "Hi"}, "messages"),
        ("chat", {"messages": [HELLO[0] | {"images": ["AAAA"]}]}, "messages"),
        ("chat", {"format": "yaml"}, "format"),
        ("chat", {"format": {"type": "cat"}}, "format"),
        ("chat", {"tools": [{"function": {}}]}, "tools"),
        ("chat", {"think": True}, "think"),
        ("chat", {"truncate": True}, "truncate"),
        ("chat", {"top_logprobs": 2}, "top_logprobs"),
        ("chat", {"options": {"num_ctx": 9000}}, "options.num_ctx"),
        ("chat", {"options": {"num_predict": "many"}}, "options.num_predict"),
        ("chat", {"options": {"mirostat": 2}}, "options.mirostat"),
        ("chat", {"options": {"repeat_penalty": 0}}, "options.repeat_penalty"),
        ("generate", {"suffix": "end"}, "suffix"),
        ("generate", {"template": "{{ .Prompt }}"}, "template"),
        ("generate", {"images": ["AAAA"]}, "images"),
        ("generate", {"images": ["AAAA"], "raw": True}, "images"),
        ("generate", {"raw": True, "system": "Be kind."}, "system"),
        ("generate", {"context": [10**6]}, "context"),
        ("generate", {"prompt": "", "keep_alive": 0}, "keep_alive"),
        ("embed", {"input": "Hi"}, "model"),
    ],
)
def test_a_refusal_names_its_field(tiny, route, fields, param):
    prompt = {"messages": HELLO} if route == "chat" else {"prompt": "Hi"}
    reply = tiny.http.post(f"/api/{route}", json=prompt | fields)
    assert reply.status_code == 400 and reply.json()["error"].startswith(f"{param}: ")


@pytest.mark.parametrize(
    ("options", "penalty", "window"),
    [
        ({}, 1.1, 64),
        ({"repeat_last_n": 8}, 1.1, 8),
        ({"repeat_last_n": -1}, 1.1, None),
        ({"repeat_last_n": 0}, 1, None),
    ],
)
def test_the_penalty_has_ollamas_window(tiny, monkeypatch, options, penalty, window):
    requests, submit = [], tiny.service.engine.submit
    monkeypatch.setattr(tiny.service.engine, "submit", lambda *sent: (requests.append(sent[0]), submit(*sent)))
    client_of(tiny).chat("tiny", HELLO, options=FEW | {"repeat_penalty": 1.1, "penalize_newline": False} | options)
    assert (requests[0].sampling.repetition_penalty, requests[0].sampling.penalty_window) == (penalty, window)


def test_models_are_described(tiny, thinker):
    client = client_of(tiny)
    (listed,), (running,), shown = client.list().models, client.ps().models, client.show("tiny:latest")
    assert (listed.model, listed.details.family, listed.size) == (
        "tiny",
        "llama",
        tiny.service.model.runner.weight_bytes,
    )
    assert (running.digest, running.context_length, running.size_vram) == (listed.digest, 8192, 0)
    assert (shown.modelinfo["llama.context_length"], shown.capabilities) == (8192, ["completion", "tools"])
    assert "thinking" in client_of(thinker).show("tiny").capabilities
    assert tiny.http.get("/api/version").json().keys() == {"version", "ferrule"}


def test_managing_models_says_what_to_do_instead(tiny, tmp_path):
    client = client_of(tiny)
    assert client.pull("tiny").status == next(client.pull("tiny", stream=True)).status == "success"
    (blob := tmp_path / "model.gguf").write_bytes(b"GGUF")
    for attempt, advice in (
        (lambda: client.pull("llama3"), "ferrule serve"),
        (lambda: client.create("mine", from_="tiny"), "ferrule serve"),
        (lambda: client.create_blob(blob), "ferrule serve"),
        (lambda: client.copy("tiny", "mine"), "--served-model-name"),
        (lambda: client.delete("tiny"), "hf cache rm"),
        (lambda: client.push("tiny"), "hf upload"),
    ):
        with pytest.raises(ollama.ResponseError, match=advice):
            attempt()


def test_embeddings(embedder):
    from langchain_ollama import OllamaEmbeddings

    client, texts = client_of(embedder), ["The lamp is lit.", "Fog at six."]
    expected = [
        each["embedding"] for each in embedder.http.post("/v1/embeddings", json={"input": texts}).json()["data"]
    ]
    assert client.embed(EMBEDDER, texts).embeddings == expected
    assert OllamaEmbeddings(base_url=embedder.url, model=EMBEDDER).embed_documents(texts) == expected
    assert (client.embeddings(EMBEDDER, texts[0]).embedding, client.embed(EMBEDDER, []).embeddings) == (expected[0], [])
    assert np.linalg.norm(client.embed(EMBEDDER, "fog " * 900).embeddings[0]) == pytest.approx(1)
    with pytest.raises(ollama.ResponseError, match=r"input: .*too long"):
        client.embed(EMBEDDER, "fog " * 900, truncate=False)
    (short,) = client.embed(EMBEDDER, texts[0], dimensions=8).embeddings
    assert short == pytest.approx(expected[0][:8] / np.linalg.norm(expected[0][:8]), abs=1e-5)
    assert client.show(EMBEDDER).capabilities == ["embedding"]


@pytest.mark.full
def test_langchain(tiny):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_ollama import ChatOllama, OllamaLLM

    options = {"base_url": tiny.url, "model": "tiny", "temperature": 0, "validate_model_on_init": True}
    structured = ChatOllama(**options).with_structured_output(Lamp)
    assert Lamp.model_validate(structured.invoke("Light it.")) == list(structured.stream("Light it."))[-1]
    called = AIMessage("", tool_calls=[{"name": "Lamp", "args": {"lit": True, "colour": "red"}, "id": "1"}])
    history = ["Light it.", called, ToolMessage("It is red.", tool_call_id="1")]
    assert ChatOllama(**options, num_predict=6).bind_tools([Lamp]).invoke(history).usage_metadata["output_tokens"] == 6
    expected = client_of(tiny).generate("tiny", "Hello.", options=FEW).response
    assert OllamaLLM(**options, num_predict=6).invoke("Hello.") == expected
