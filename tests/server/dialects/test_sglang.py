import pytest

from tests.support import CAT, ServerThread, events, first_choice, refusal

CATS = {"temperature": 0, "logit_bias": {str(CAT): 100}, "max_new_tokens": 3}


def generate(server, text="The harbour was", params=CATS, **fields):
    return server.http.post("/generate", json={"text": text, "sampling_params": params} | fields)


def test_one_prompt(server):
    reply = generate(server, rid="mine").json()
    assert reply["meta_info"].pop("e2e_latency") > 0
    meta = {"id": "mine", "finish_reason": {"type": "length", "length": 3}, "weight_version": "default"}
    meta |= {"prompt_tokens": 3, "completion_tokens": 3, "cached_tokens": 0}
    assert reply == {"text": " cat cat cat", "output_ids": [CAT] * 3, "meta_info": meta}


def test_a_batch_takes_one_value_or_one_for_each(server):
    params = [CATS | {"n": 2}, CATS | {"stop": "at"}]
    replies = generate(server, ["a", "b"], params, rid="r", priority=1, return_logprob=[False, True]).json()
    assert [(each["meta_info"]["id"], each["text"]) for each in replies] == [("r_0", " cat" * 3)] * 2 + [("r_1", " c")]
    assert replies[2]["meta_info"]["finish_reason"] == {"type": "stop", "matched": "at"}
    assert ["output_token_logprobs" in each["meta_info"] for each in replies] == [False, False, True]


def test_streams_are_cumulative_unless_asked(server, tiny_model):
    chunks = events(generate(server, ["a", "b"], stream=True))
    for index in (0, 1):
        own = [chunk for chunk in chunks if chunk["index"] == index]
        assert all(chunk["text"] == " cat" * chunk["meta_info"]["completion_tokens"] for chunk in own)
        assert [bool(chunk["meta_info"]["finish_reason"]) for chunk in own] == [False] * (len(own) - 1) + [True]
    with ServerThread(tiny_model, incremental_streaming_output=True) as other:
        chunks = events(generate(other, params=CATS | {"max_new_tokens": 50}, stream=True))
    assert len(chunks) > 1 and "".join(chunk["text"] for chunk in chunks) == " cat" * 50


def test_logprobs_agree_with_the_openai_route(server):
    fields = {
        "return_logprob": True,
        "top_logprobs_num": 2,
        "token_ids_logprob": [CAT],
        "return_text_in_logprobs": True,
    }
    meta = generate(server, logprob_start_len=0, **fields).json()["meta_info"]
    triples = meta["input_token_logprobs"] + meta["output_token_logprobs"]
    other = first_choice(server.complete(max_tokens=3, logit_bias=CATS["logit_bias"], echo=True, logprobs=2))[
        "logprobs"
    ]
    assert [(logprob, text) for logprob, _, text in triples] == list(
        zip(other["token_logprobs"], other["tokens"], strict=True)
    )
    assert [each and len(each) for each in meta["input_top_logprobs"]] == [None, 2, 2]
    assert meta["output_token_ids_logprobs"] == [[triple] for triple in meta["output_token_logprobs"]]
    later = generate(server, params={"max_new_tokens": 0}, logprob_start_len=2, **fields).json()
    assert (later["text"], later["meta_info"]["input_token_logprobs"]) == ("", triples[2:3])


@pytest.mark.parametrize("stream", [False, True])
def test_stop_regex(server, stream):
    reply = generate(
        server, params=CATS | {"stop_regex": [r"t\s+(cat ){2}c", "dog"], "max_new_tokens": 9}, stream=stream
    )
    chunks = events(reply) if stream else [reply.json()]
    assert chunks[-1]["text"] == " ca" and all(" ca".startswith(chunk["text"]) for chunk in chunks)


def test_a_failure_in_a_stream_is_an_abort_with_a_status(server):
    *_, last = events(generate(server, params=CATS | {"regex": "( cat)+!", "on_length": "error"}, stream=True))
    assert last["meta_info"]["finish_reason"]["status_code"] == 400
    assert "max_new_tokens" in last["meta_info"]["finish_reason"]["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"params": {"max_new_token": 3}}, "sampling_params"),
        ({"params": {"max_new_tokens": 9000}}, "max_new_tokens"),
        ({"params": {"sampling_seed": "x"}}, "sampling_seed"),
        ({"params": {"stop_regex": "a*"}}, "stop_regex"),
        ({"text": None}, "text"),
        ({"text": [1, 2]}, "text"),
        ({"input_ids": [1]}, "text"),
        ({"text": ["a", "b"], "rid": ["a"]}, "rid"),
        ({"text": ["a"] * 1025}, "text"),
        ({"text": ["a"] * 20, "params": {"n": 128}}, "n"),
        ({"return_logprob": True, "top_logprobs_num": 21}, "top_logprobs_num"),
        ({"return_logprob": True, "logprob_start_len": 99}, "logprob_start_len"),
        ({"image_data": "data:,"}, "image_data"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_refusals(server, fields, param):
    assert refusal(generate(server, **fields))["param"] == param
