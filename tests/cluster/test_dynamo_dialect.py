"""What the frontend of today never sends, and another may."""

import json

import pytest

from ferrule import Refusal
from ferrule.cluster.dynamo.tokens import read_request
from tests.support import run_cli

TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "hello"}}


def admit(llm, **sections):
    service = llm._service
    request_input = read_request({"token_ids": [5, 6]} | sections, service.model.vocabulary)
    return llm._runtime.wait(service.gate.admit(request_input))


@pytest.mark.parametrize(
    "guided",
    [
        {"json_schema": {"const": 1}},
        {"json": {"const": 1}, "regex": None},
        {"structural_tag": TAG},
        {"structural_tag": json.dumps(TAG)},
    ],
)
def test_each_spelling_constrains(llm, guided):
    assert admit(llm, sampling_options={"guided_decoding": guided}).request.constraint


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"sampling_options": {"guided_decoding": {"jsno": {}}}}, "jsno"),
        ({"sampling_options": {"use_beam_search": True}}, "use_beam_search"),
        ({"sampling_options": {"new_knob": 1}}, "new_knob"),
        ({"require_reasoning": True}, "require_reasoning: needs a chat with a reasoning model"),
        ({"stop_conditions": {"max_thinking_tokens": 5}}, "max_thinking_tokens"),
        ({"multi_modal_data": {"image_url": ["x"]}}, "multi_modal_data"),
        (
            {"sampling_options": {"guided_decoding": {"regex": "a"}}, "stop_conditions": {"stop_token_ids": [9]}},
            "stop_token_ids",
        ),
    ],
)
def test_nothing_is_dropped(llm, sections, named):
    with pytest.raises(Refusal, match=named):
        admit(llm, **sections)


@pytest.mark.parametrize(
    "line",
    [
        "--role decode --disable-radix-cache",
        "--use-worker-tokenizer --role prefill",
        "--enable-lora",
        "--chat-template x",
    ],
)
def test_flags_that_a_worker_cannot_honour(line):
    done = run_cli("worker", *line.split())
    assert done.returncode == 1 and line.split()[0] in done.stderr and len(done.stderr.splitlines()) == 1
