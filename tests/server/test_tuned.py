"""`ferrule serve --tuned`, against the same folder run locally."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from pydantic import BaseModel, Field

from ferrule import LLM
from ferrule.cli import main
from tests.support import (
    ServerProcess,
    events,
    eventually,
    evidence_of,
    json_schema,
    post_and_never_read,
    random_checkpoint,
    record,
    refusal,
)

pytestmark = pytest.mark.full

FIXTURE = Path(__file__).parents[1] / "library" / "tuned_format_1"
CHAT, TEXT = "/v1/chat/completions", "My dog is sick"
LONG = "My dog is sick, and the cat is not. " * 80


class Pet(BaseModel):
    animal: str | None = Field(None, json_schema_extra={"x-quote": True})
    is_sick: bool = False


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    random_checkpoint(folder := tmp_path_factory.mktemp("base"), num_hidden_layers=2)
    return str(folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The fixture's adapter, without its encoder."""
    pets = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("tuned") / "pets")
    manifest = json.loads((pets / "tuned.json").read_text())
    manifest |= {"record_schema": Pet.model_json_schema(), "encoder": None, "heads": {}, "tagged_fields": []}
    (pets / "tuned.json").write_text(json.dumps(manifest))
    return pets


@pytest.fixture(scope="module")
def served(base, folder):
    with ServerProcess(base, "--tuned", str(folder)) as server:
        yield server


def body(text=TEXT, **fields):
    return {"messages": [{"role": "user", "content": text}]} | fields


def ask(server, text=TEXT, **fields):
    return server.http.post(CHAT, json=body(text, **fields))


def is_busy(server):
    return server.metric("vllm:num_requests_running") > 0


def test_anthropics_and_ollamas_clients_get_the_same_record(served):
    choice = ask(served).json()["choices"][0]
    expected = Pet.model_validate_json(choice["message"]["content"])
    claude, llama = anthropic.Anthropic(base_url=served.url, api_key="none").messages, ollama.Client(host=served.url)
    fields = body(model="pets", max_tokens=100)
    with claude.stream(**fields) as stream:
        assert Pet.model_validate_json(stream.get_final_text()) == expected
    assert claude.create(**fields).evidence == choice["evidence"]
    reply = llama.chat(**body(model="pets:latest"), format=Pet.model_json_schema())
    assert (reply.model, Pet.model_validate_json(reply.message.content)) == ("pets", expected)
    assert "".join(line.response for line in llama.generate("pets", TEXT, stream=True)) == reply.message.content
    assert llama.list().models[0].model == "pets"
    warm = served.http.post("/api/chat", json=body(options={"temperature": 1}, think=False))
    assert warm.headers["x-ferrule-ignored-fields"] == "options.temperature"


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("/v1/messages", {"system": "Be kind."}, "messages"),
        ("/v1/messages", {"tools": [{"name": "bell", "input_schema": {}}]}, "tools"),
        ("/v1/messages", {"thinking": {"type": "enabled"}}, "thinking"),
        ("/v1/messages/count_tokens", {"model": "pets"}, "model"),
        ("/api/chat", {"format": record(name={"type": "string"})}, "format"),
        ("/api/chat", {"logprobs": True}, "logprobs"),
        ("/api/generate", {"prompt": TEXT, "raw": True}, "raw"),
        ("/api/generate", {"prompt": TEXT, "context": [5]}, "context"),
    ],
)
def test_other_dialects_refuse_what_a_record_cannot_honour(served, path, fields, param):
    reply = served.http.post(path, json=body(**fields))
    assert reply.status_code == 400 and f'"param":"{param}"' in reply.text


def test_the_tuned_model_is_listed_before_its_base(served, base):
    tuned, plain = served.http.get("/v1/models").json()["data"]
    assert (tuned["id"], tuned["parent"], tuned["schema"]) == ("pets", base, Pet.model_json_schema())
    assert served.http.get("/v1/models/pets").json() == tuned
    assert served.chat(model=plain["id"], max_tokens=2).json()["model"] == base
    assert CHAT in refusal(served.complete(model="pets"))["message"]


def test_records_and_evidence_are_the_local_ones(served, base, folder):
    with LLM(base, tuned=folder) as llm:
        expected = llm.extract([TEXT, LONG], details=True, use_tqdm=False)
    for text, local in zip([TEXT, LONG], expected, strict=True):
        before = served.metric("vllm:generation_tokens_total"), served.metric("vllm:request_success_total")
        reply = ask(served, text, request_id="mine").json()
        (choice,), usage = reply["choices"], reply["usage"]
        assert (json.loads(choice["message"]["content"]), choice["evidence"]) == (local.value, evidence_of(local))
        assert (reply["id"], reply["model"], choice["finish_reason"]) == ("chatcmpl-mine", "pets", "stop")
        assert served.metric("vllm:generation_tokens_total") - before[0] == usage["completion_tokens"] > 0
        assert served.metric("vllm:request_success_total") - before[1] == 1
        assert usage["prompt_tokens"] > len(text.split())


def test_the_extract_route_gives_the_same_record(served, base):
    (choice,), reply = ask(served).json()["choices"], served.http.post("/v1/extract", json={"texts": [TEXT]}).json()
    expected = {"index": 0, "status": "ok", "data": json.loads(choice["message"]["content"])} | choice["evidence"]
    assert (reply["model"], reply["records"]) == ("pets", [expected])
    other = {"texts": [TEXT], "schema": {"type": "boolean"}}
    assert served.http.post("/v1/extract", json=other).json()["model"] == base
    for change in (other, {"examples": [{"text": TEXT, "data": {}}]}, {"instructions": "Be brief."}):
        error = refusal(served.http.post("/v1/extract", json={"model": "pets", "texts": [TEXT]} | change))
        assert error["param"] in change and "cannot change a tuned model" in error["message"]


def test_a_stream_has_the_same_record(served):
    whole = ask(served).json()
    _, chunk, last = events(ask(served, stream=True, stream_options={"include_usage": True}))
    assert chunk["choices"][0]["delta"]["content"] == whole["choices"][0]["message"]["content"]
    assert chunk["choices"][0]["evidence"] == whole["choices"][0]["evidence"]
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]


def test_the_openai_client_parses_the_same_model(served):
    client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="none", max_retries=0)
    (choice,) = client.chat.completions.parse(model="pets", response_format=Pet, **body()).choices
    assert choice.message.parsed.model_dump() == json.loads(choice.message.content)
    assert choice.evidence["calibrated"] is True


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"logprobs": True},
        {"background": True},
        {"guided_regex": "a+"},
        {"max_completion_tokens": 1},
        {"response_format": json_schema(record(animal={"type": "string"}))},
        {"messages": [{"role": "system", "content": "Be brief."}, *body()["messages"]]},
        body(" "),
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_cannot_be_honoured_is_refused_by_name(served, fields):
    assert refusal(ask(served, stream=True, **fields))["param"] == next(iter(fields))


def test_sampling_fields_are_reported_as_ignored(served):
    assert ask(served, temperature=0.7, top_p=0.5).headers["x-ferrule-ignored-fields"] == "temperature, top_p"
    assert "x-ferrule-ignored-fields" not in ask(served, temperature=0, n=1, cache_salt="a").headers


def test_an_abort_or_a_disconnect_ends_the_work(served):
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, served, LONG * 200, request_id="long")
        eventually(lambda: is_busy(served))
        served.http.post("/abort_request", json={"rid": "long"})
        assert "aborted" in refusal(reply.result())["message"]
    eventually(lambda: not is_busy(served))
    before, url = served.metric("sglang:num_aborted_requests_total"), served.http.base_url
    with post_and_never_read((url.host, url.port), CHAT, body(LONG * 200)):
        eventually(lambda: is_busy(served))
    eventually(lambda: served.metric("sglang:num_aborted_requests_total") == before + 1 and not is_busy(served))


def test_extract_and_eval_give_by_url_what_they_give_locally(served, base, folder, tmp_path, capsys):
    rows = [{"text": text, "data": {"animal": "dog", "is_sick": True}} for text in (TEXT, "A dog naïve")]
    (texts := tmp_path / "texts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    local, remote = ["--tuned", str(folder), "--model", base], ["--url", served.url]
    outputs = []
    for number, flags in enumerate([local, remote, [*remote, "--tuned", str(folder)]]):
        out = tmp_path / f"{number}.jsonl"
        assert main(["extract", str(texts), "--details", "-o", str(out), *flags]) == 0
        outputs.append(out.read_text())
    assert outputs[0] == outputs[1] == outputs[2]
    assert main(["eval", str(texts), "--json", *local, "--versus", *remote]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["a"]["fields"] == scores["b"]["fields"]
    (other := tmp_path / "other.json").write_text(json.dumps(record(animal={"type": "string"})))
    for flag, value, word in [
        ("--examples", texts, "examples"),
        ("--instructions", "Be brief.", "instructions"),
        ("--schema", other, "tuned for"),
        ("--tuned", FIXTURE, "is not"),
    ]:
        assert main(["extract", str(texts), *remote, flag, str(value)]) != 0
        assert word in capsys.readouterr().err


def test_heads_are_served_and_a_drain_finishes_a_text_in_parts(base, tmp_path):
    folder, log = shutil.copytree(FIXTURE, tmp_path / "tuned"), tmp_path / "log"
    logging = ["--log-requests", "--log-requests-level", "3", "--log-requests-format", "json"]
    flags = ["--tuned", str(folder), "--served-model-name", "vet", *logging, "--log-requests-target", str(log)]
    with ServerProcess(base, *flags) as server, ThreadPoolExecutor() as pool:
        shutil.rmtree(folder)
        content = ask(server, model="vet").json()["choices"][0]["message"]["content"]
        assert json.loads(content) == {"code": "K3", "animal": "dog", "mark": 1}
        before = server.metric("vllm:generation_tokens_total")
        reply = pool.submit(ask, server, LONG * 2)
        eventually(lambda: server.metric("vllm:generation_tokens_total") > before)
        server.process.send_signal(signal.SIGTERM)
        assert reply.result().status_code == 200
        assert server.process.wait(30) in (0, -signal.SIGTERM)
    lines = [json.loads(line) for file in log.iterdir() for line in file.read_text().splitlines()]
    first, _ = [line for line in lines if line["event"] == "request.finished"]
    assert (first["obj"]["text"], first["out"]["text"]) == (TEXT, content)


def test_replicas_are_refused(folder, capsys):
    assert main(["serve", "--tuned", str(folder), "--data-parallel-size", "2"]) != 0
    assert "--data-parallel-size" in capsys.readouterr().err
