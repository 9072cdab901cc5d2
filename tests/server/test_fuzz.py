"""Bodies drawn from the server's own OpenAPI document, whole and damaged, never give a 5xx."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from ferrule import StartupError
from ferrule.model.checkpoint import Checkpoint
from tests.support import ServerThread, random_adapter

JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "name", "json", "function", "0"]), inner)
    ),
    max_leaves=5,
)
USABLE = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 4},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 4},
    **{
        path: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
        for path in ("/v1/messages", "/v1/messages/count_tokens")
    },
    "/api/chat": {"messages": [{"role": "user", "content": "Hi"}], "options": {"num_predict": 4}},
    "/api/generate": {"prompt": "Hi", "options": {"num_predict": 4}},
    "/api/embed": {"input": "Hi"},
    "/api/embeddings": {"prompt": "Hi"},
    **{path: {"model": "tiny"} for path in ("/api/show", "/api/pull")},
    "/generate": {"text": "Hi", "sampling_params": {"max_new_tokens": 4}},
    "/v1/extract": {"texts": ["Hi"], "schema": {"type": "boolean"}},
    "/v1/systemone": {"state": "Hi", "questions": {"q": {"type": "choice", "criteria": {"a": None, "b": "B"}}}},
    "/v1/decisions": {"input": "Hi", "questions": [{"type": "score", "instructions": "?", "levels": [{"label": "a"}]}]},
    "/v1/batches": {"endpoint": "/v1/responses"},
    "/v1/constraints/check": {},
    "/v1/load_lora_adapter": {"lora_name": "a", "load_inplace": True},
    "/v1/unload_lora_adapter": {"lora_name": "a"},
    **{path: {"input": "Hi"} for path in ("/v1/embeddings", "/pooling", "/classify")},
    "/encode": {"text": "Hi"},
    **{path: {"text_1": "Hi", "text_2": "Ho"} for path in ("/score", "/v1/score")},
    **{path: {"query": "Hi", "documents": ["Ho"]} for path in ("/rerank", "/v1/rerank", "/v2/rerank")},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {},
    "/abort_request": {},
    "/configure_logging": {},
}


POOLERS = dict.fromkeys(["/v1/embeddings", "/pooling", "/encode", "/score", "/rerank"], "embedder")
POOLERS |= dict.fromkeys(["/api/embed", "/api/embeddings"], "embedder")
BRIEFLY = ["/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/batches"]
BRIEFLY += ["/v1/messages/count_tokens", "/api/show", "/api/pull"]
POOLERS |= dict.fromkeys(["/classify", "/v1/score", "/v1/rerank", "/v2/rerank"], "cross_encoder")


@pytest.fixture(scope="module")
def target(tiny_model):
    with ServerThread(tiny_model, served_model_name="tiny", max_model_len=160, enable_lora=True) as server:
        yield server


def no_hub(*arguments):
    raise StartupError("There is no hub here.")


def bodies_in(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    posts = {path: item["post"]["requestBody"] for path, item in paths.items() if "requestBody" in item.get("post", {})}
    as_json = {path: body["content"].get("application/json") for path, body in posts.items()}
    return {path: body["schema"] for path, body in as_json.items() if body}


def test_every_documented_body_is_fuzzed(target):
    assert bodies_in(target).keys() == USABLE.keys()


@pytest.mark.parametrize("path", USABLE)
@pytest.mark.full
def test_no_5xx(target, path, request, tiny_model, tmp_path, monkeypatch):
    target, usable = request.getfixturevalue(POOLERS.get(path, "target")), USABLE[path]
    if "lora" in path:
        monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1")
        monkeypatch.setattr(Checkpoint, "_download", no_hub)  # a drawn path may look like a hub name
        random_adapter(tmp_path, tiny_model)
        usable = usable | {"lora_path": str(tmp_path)}
    if path == "/v1/batches":
        upload = target.http.post("/v1/files", data={"purpose": "batch"}, files={"file": b""})
        usable = usable | {"input_file_id": upload.json()["id"]}
    # A few fields at a time, since one wrong field would hide what the others do.
    fields = [
        st.tuples(st.just(name), from_schema(schema) | JUNK)
        for name, schema in bodies_in(target)[path]["properties"].items()
    ]
    statuses = set()

    @settings(
        max_examples=400 if path != "/v1/extract" and usable and path not in (*POOLERS, *BRIEFLY) else 60,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(st.one_of(fields), max_size=3))
    def send(changes):
        reply = target.http.post(path, json=usable | dict(changes))
        statuses.add(reply.status_code)
        assert reply.status_code < 500 and "InternalServerError" not in reply.text, reply.text

    send()
    assert {200, 400} <= statuses
    target.wait_until_idle()
