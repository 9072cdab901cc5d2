"""Bodies drawn from the server's own OpenAPI document, whole and damaged, never give a 5xx."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from tests.support import ServerThread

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
    "/generate": {"text": "Hi", "sampling_params": {"max_new_tokens": 4}},
    "/v1/constraints/check": {},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {},
    "/abort_request": {},
    "/configure_logging": {},
}


@pytest.fixture(scope="module")
def target(tiny_model):
    with ServerThread(tiny_model, max_model_len=160) as server:
        yield server


def bodies_in(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    posts = {path: item["post"]["requestBody"] for path, item in paths.items() if "requestBody" in item.get("post", {})}
    return {path: body["content"]["application/json"]["schema"] for path, body in posts.items()}


def test_every_documented_body_is_fuzzed(target):
    assert bodies_in(target).keys() == USABLE.keys()


@pytest.mark.parametrize("path", USABLE)
def test_no_5xx(target, path):
    # A few fields at a time, since one wrong field would hide what the others do.
    fields = [
        st.tuples(st.just(name), from_schema(schema) | JUNK)
        for name, schema in bodies_in(target)[path]["properties"].items()
    ]
    statuses = set()

    @settings(max_examples=400 if USABLE[path] else 60, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.one_of(fields), max_size=3))
    def send(changes):
        reply = target.http.post(path, json=USABLE[path] | dict(changes))
        statuses.add(reply.status_code)
        assert reply.status_code < 500 and "InternalServerError" not in reply.text, reply.text

    send()
    assert {200, 400} <= statuses
    target.wait_until_idle()
