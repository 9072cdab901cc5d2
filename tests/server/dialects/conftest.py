import pytest

from tests.support import ServerThread, random_checkpoint


@pytest.fixture(scope="session")
def roomy_model(tmp_path_factory):
    """With room for tools, and for an answer that outlasts its abort."""
    random_checkpoint(folder := tmp_path_factory.mktemp("roomy"), max_position_embeddings=8192)
    return folder


@pytest.fixture(scope="module")
def tiny(roomy_model):
    with ServerThread(roomy_model, served_model_name="tiny") as server:
        yield server


@pytest.fixture(scope="module")
def thinker(roomy_model):
    with ServerThread(roomy_model, served_model_name="tiny", reasoning_parser="qwen3") as server:
        yield server


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def prompt_for(tiny, monkeypatch):
    """What the model reads for a request."""

    def prompt_for(path, body):
        requests, submit = [], tiny.service.engine.submit
        monkeypatch.setattr(tiny.service.engine, "submit", lambda *sent: (requests.append(sent[0]), submit(*sent)))
        reply = tiny.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return tiny.service.model.vocabulary.decode(requests[0].prompt)

    return prompt_for
