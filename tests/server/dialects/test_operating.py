"""Keys, replicas, logs and metrics hold for Anthropic's and Ollama's clients too."""

import json

import anthropic
import ollama
import pytest

from tests.support import ServerProcess, eventually

pytestmark = pytest.mark.full

ASK = {"model": "tiny", "messages": [{"role": "user", "content": "Hello."}]}
FEW = {"num_predict": 3, "temperature": 0}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def pair(tiny_model, logs):
    flags = ["--log-requests", "--log-requests-format", "json", "--log-requests-target", logs]
    with ServerProcess(tiny_model, "--dp-size", 2, "--served-model-name", "tiny", "--api-key", "key", *flags) as server:
        yield server


def claude(server, **credentials):
    return anthropic.Anthropic(base_url=server.url, max_retries=0, **credentials)


def llama(server, key, **headers):
    return ollama.Client(host=server.url, headers={"authorization": f"Bearer {key}"} | headers)


def test_keys(pair):
    for right in (claude(pair, api_key="key"), claude(pair, auth_token="key")):
        assert right.messages.count_tokens(**ASK).input_tokens > 0
        assert [model.id for model in right.models.list()] == ["tiny"]
    assert llama(pair, "key").list().models[0].model == "tiny"
    with pytest.raises(anthropic.AuthenticationError, match="in the header x-api-key"):
        claude(pair, api_key="wrong").messages.create(**ASK, max_tokens=3)
    for attempt in (llama(pair, "wrong").list, lambda: llama(pair, "wrong").chat(**ASK)):
        with pytest.raises(ollama.ResponseError, match=r"^The API key is missing or wrong.*401"):
            attempt()


@pytest.mark.parametrize("rank", ["0", "1"])
def test_each_replica_answers_logs_and_counts(pair, logs, rank):
    pinned, before = {"x-data-parallel-rank": rank}, pair.metric("vllm:generation_tokens_total", engine=rank)
    fields = ASK | {"max_tokens": 3, "extra_headers": pinned, "extra_body": {"temperature": 0}}
    with claude(pair, api_key="key").messages.stream(**fields) as stream:
        text = stream.get_final_text()
    lines = llama(pair, "key", **pinned).chat(**ASK, options=FEW, stream=True)
    assert "".join(line.message.content for line in lines) == text
    assert pair.metric("vllm:generation_tokens_total", engine=rank) == before + 6

    def answers():
        (log,) = logs.glob(f"*_{rank}.log")
        records = [json.loads(line) for line in log.read_text().splitlines()]
        return [each["out"]["text"] for each in records if each["event"] == "request.finished"]

    eventually(lambda: answers().count(text) == 2)
