import pytest

from tests.support import refusal


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("temperature", -0.1),
        ("temperature", "NaN"),
        ("top_p", 0),
        ("top_k", -2),
        ("min_p", 1.5),
        ("presence_penalty", 3),
        ("repetition_penalty", 0),
        ("n", 129),
        ("n", True),
        ("seed", 2**70),
        ("max_tokens", 0),
        ("max_tokens", "x" * 9000),
        ("max_tokens", 8190),
        ("max_completion_tokens", -1),
        ("min_tokens", 17),
        ("stop", [""]),
        ("stop", ["a"] * 33),
        ("stop_token_ids", [49152]),
        ("logit_bias", {"cat": 1}),
        ("prompt", ""),
        ("prompt", None),
        ("prompt", [1, "a"]),
        ("prompt", "word " * 300_000),
        ("stream", "yes"),
        ("stream_options", {"include_usage": True}),
        ("suffix", "end"),
        ("use_beam_search", True),
        ("cache_salt", ""),
        ("truncate_prompt_tokens", 0),
        ("bootstrap_room", 7),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_field_is_named(server, field, value):
    error = refusal(server.complete(**{field: value}))
    assert (error["param"], error["type"], error["code"]) == (field, "BadRequestError", 400)
    assert field in error["message"]


@pytest.mark.parametrize(
    "messages",
    [
        None,
        [],
        "Hello",
        ["Hello"],
        [{"role": "wizard", "content": "Hello"}],
        [{"role": "user"}],
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}],
        [{"role": "user", "content": "5" * 9000}],
    ],
    ids=lambda value: str(value)[:40],
)
def test_wrong_messages(server, messages):
    assert refusal(server.chat(messages=messages))["param"] == "messages"


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"prompt": "a', b'{"top_p": NaN}', b'{"prompt": "\\ud800"}', b'{"prompt": "\xff"}', b"[" * 10000],
    ids=lambda value: str(value)[:24],
)
def test_a_body_that_is_not_a_json_object(server, body):
    assert "JSON" in refusal(server.http.post("/v1/completions", content=body))["message"]
