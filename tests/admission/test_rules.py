"""vLLM's admission rules, in its order. Each is refused before the first byte of a stream, through every door."""

import pytest

from ferrule import Refusal, SamplingParams
from tests.support import SMALL, ServerThread, edit_json, first_choice, random_checkpoint, refusal

ROWS = [
    ({"lora_path": "sql"}, "model"),
    ({"logprobs": 21}, "logprobs"),
    ({"prompt_logprobs": -1}, "prompt_logprobs"),
    ({"guided_decoding_backend": "outlines"}, "guided_decoding_backend"),
    ({"guided_choice": []}, "guided_choice"),
    ({"guided_grammar": " \n"}, "guided_grammar"),
    ({"guided_regex": "(a"}, "guided_regex"),
    ({"logit_bias": {"49152": 1}}, "logit_bias"),
    ({"allowed_token_ids": []}, "allowed_token_ids"),
    ({"allowed_token_ids": [-1]}, "allowed_token_ids"),
    ({"best_of": 2}, "best_of"),
    ({"logits_processors": ["module.function"]}, "logits_processors"),
    ({"custom_logit_processor": "{}"}, "custom_logit_processor"),
    ({"data_parallel_rank": 1}, "data_parallel_rank"),
    ({"prompt": []}, "prompt"),
    ({"prompt": [5, -1]}, "prompt"),
    ({"prompt": [5, 49152]}, "prompt"),
    ({"prompt": [5] * 8193}, "prompt"),
    ({"prompt": [5] * 8192}, "prompt"),
]


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_each_row_alone_and_ahead_of_every_later_one(server, row):
    fields, param = ROWS[row]
    assert refusal(server.complete(**fields, stream=True))["param"] == param
    for later, _ in ROWS[row + 1 :]:
        assert refusal(server.complete(**later | fields))["param"] == param


@pytest.mark.parametrize(
    ("fields", "param"), [row for row in ROWS if "logprobs" not in row[1]], ids=lambda each: str(each)[:30]
)
def test_generate_has_the_same_rules(server, fields, param):
    params = dict(fields)
    body = {"input_ids": params.pop("prompt", [5]), "sampling_params": params, "stream": True}
    assert refusal(server.http.post("/generate", json=body))["param"] == param.replace("prompt", "input_ids")


@pytest.mark.parametrize("fields", [fields for fields, param in ROWS if param in SamplingParams.model_fields])
def test_python_has_the_same_rules(llm, fields):
    with pytest.raises(Refusal) as caught:
        llm.generate("Hello", SamplingParams(**fields))
    assert [caught.value.param] == list(fields)


def test_an_adapter_by_name(server):
    assert refusal(server.complete(model=f"{SMALL}:sql"))["param"] == "model"


def test_headers_win_over_the_body(server):
    reply = server.http.post("/v1/completions", json={"prompt": "Hi"}, headers={"X-Data-Parallel-Rank": "one"})
    assert refusal(reply)["param"] == "data_parallel_rank"
    body = {"prompt": "Hi", "max_tokens": 1, "priority": "high", "request_id": "inner"}
    reply = server.http.post("/v1/completions", json=body, headers={"X-Vllm-Priority": "-3", "X-Request-Id": "outer"})
    assert (reply.json()["id"], reply.headers["x-request-id"]) == ("cmpl-outer", "outer")


def test_penalties_bad_words_and_constraints_work_together(server):
    fields = {"guided_regex": "( cat| dog){3}", "bad_words": ["dog"], "frequency_penalty": 1, "repetition_penalty": 1.1}
    assert first_choice(server.complete(**fields, logit_bias={"2644": 100}))["text"] == " cat cat cat"


def test_auto_falls_back_to_xgrammar_for_a_grammar_but_a_fixed_backend_does_not(server, tiny_model):
    with_lookahead = {"guided_grammar": 'root ::= a "c"\na ::= "b" (="c")'}
    assert server.http.post("/v1/constraints/check", json=with_lookahead).json()["backend"] == "xgrammar"
    assert first_choice(server.complete(**with_lookahead))["text"] == "bc"
    with ServerThread(tiny_model, grammar_backend="guidance") as fixed:
        assert refusal(fixed.complete(**with_lookahead))["param"] == "guided_grammar"


def test_a_model_with_fewer_ids_than_its_tokenizer(tmp_path):
    random_checkpoint(tmp_path, vocab_size=1000)
    with ServerThread(tmp_path) as server:
        assert refusal(server.complete(prompt="The harbour"))["param"] == "prompt"
        assert refusal(server.complete(prompt=[5], bad_words=["harbour"]))["param"] == "bad_words"


def test_a_model_with_more_ids_than_its_tokenizer(tmp_path):
    random_checkpoint(tmp_path, vocab_size=49200)
    with ServerThread(tmp_path) as server:
        assert refusal(server.complete(allowed_token_ids=[49199]))["param"] == "allowed_token_ids"
        assert first_choice(server.complete(prompt=[49199], logit_bias={"49199": 100}, logprobs=1))["text"] == ""
        assert first_choice(server.complete(logit_bias={"49199": 100}, guided_choice=["a", "b"]))["text"] in "ab"


@pytest.mark.parametrize("has_files", [True, False])
def test_skip_tokenizer_init(editable_model, has_files):
    if not has_files:
        (editable_model / "tokenizer.json").unlink()
    with ServerThread(editable_model, skip_tokenizer_init=True) as server:
        assert refusal(server.complete())["param"] == "prompt"
        assert len(first_choice(server.complete(prompt=[5], ignore_eos=True))["token_ids"]) == 16
        reply = server.http.post("/generate", json={"input_ids": [5], "sampling_params": {"regex": "a"}})
    if has_files:
        assert reply.json().keys() == {"output_ids", "meta_info"} and reply.json()["output_ids"] == [81]
    else:
        assert refusal(reply)["param"] == "regex"


def test_truncation(server):
    def kept(**fields):
        return first_choice(server.complete(prompt=[5, 6, 7], max_tokens=1, return_token_ids=True, **fields))[
            "prompt_token_ids"
        ]

    assert kept(truncate_prompt_tokens=2) == [6, 7]
    assert kept(truncate_prompt_tokens=2, truncation_side="right") == [5, 6]


def test_fitting_the_context(editable_model):
    edit_json(editable_model / "config.json", max_position_embeddings=32)
    with ServerThread(editable_model, allow_auto_truncate=True) as server:
        clamped = server.complete(prompt=[5] * 30, max_tokens=99, ignore_eos=True).json()["usage"]
        fitted = server.complete(prompt=[5] * 99, max_tokens=2, truncate_prompt_tokens=-1, ignore_eos=True).json()[
            "usage"
        ]
    assert (clamped["completion_tokens"], fitted["prompt_tokens"]) == (2, 30)


def test_a_salt_partitions_the_prefix_cache(server):
    def cached(salt):
        usage = server.complete(prompt=list(range(900, 940)), max_tokens=1, cache_salt=salt).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("b"), cached("a")] == [0, 0, 32]
    assert server.http.post("/reset_prefix_cache").json() == {"success": True}
    assert cached("a") == 0
