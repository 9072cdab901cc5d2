"""Prompts that are given as vectors."""

import base64
import io
import pathlib

import numpy as np
import pytest
import torch

from ferrule import LLM, Refusal, SamplingParams
from tests.support import ServerThread, first_choice, greedy, reference, refusal

VECTORS = torch.randn(40, 72, generator=torch.Generator().manual_seed(0))


def packed(value):
    torch.save(value, file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture(scope="module", params=["cpu", "torch"])
def served(request, tiny_model):
    settings = {"runner": request.param, "dtype": "float32", "max_num_batched_tokens": 17}
    with ServerThread(tiny_model, enable_prompt_embeds=True, **settings) as server:
        yield server


def test_both_routes_match_transformers_and_share_only_equal_pages(served, tiny_model):
    model, other = reference(tiny_model), torch.cat([VECTORS[:20], -VECTORS[20:]])
    expected = [greedy(model, 8, inputs_embeds=each[None]) for each in (VECTORS, other)]
    for vectors, tokens, cached in ((VECTORS, expected[0], 0), (VECTORS, expected[0], 32), (other, expected[1], 16)):
        reply = served.complete(prompt=None, prompt_embeds=packed(vectors), max_tokens=8, return_token_ids=True)
        assert (first_choice(reply)["token_ids"], first_choice(reply)["prompt_token_ids"]) == (tokens, [])
        assert reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == cached
    assert served.complete(prompt=[0] * 40).json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 0

    def native(rows):
        body = {"input_embeds": rows, "sampling_params": {"temperature": 0, "max_new_tokens": 8}}
        return served.http.post("/generate", json=body).json()

    assert native(VECTORS.tolist())["output_ids"] == expected[0]
    assert [each["output_ids"] for each in native([VECTORS.tolist(), other.tolist()])] == expected


def test_a_batch_beside_text_with_a_constraint(served):
    reply = served.complete(prompt_embeds=[packed(VECTORS.bfloat16()), packed(VECTORS[None])], guided_regex="[0-9]{3}")
    assert [each["text"].isdigit() for each in reply.json()["choices"]] == [True] * 3


@pytest.mark.parametrize(
    "value",
    [
        "not base64",
        base64.b64encode(b"not an archive").decode(),
        5,
        *map(packed, [VECTORS[:, :71], VECTORS[0], VECTORS[:0], VECTORS.long(), VECTORS / 0, VECTORS * 1e6]),
        *map(packed, [VECTORS.to_sparse(), VECTORS.to("meta"), VECTORS[:1].expand(10**9, 72), torch.zeros(9000, 72)]),
        *map(packed, [{"weight": VECTORS}, pathlib.PurePath("an object"), VECTORS.cfloat()]),
    ],
    ids=lambda value: str(len(str(value))),
)
def test_wrong_prompt_embeds(served, value):
    assert refusal(served.complete(prompt=None, prompt_embeds=value))["param"] == "prompt_embeds"


@pytest.mark.parametrize("value", [[], [[1.0] * 72, [1.0]], [["1"] * 72], [[None] * 72], [[1e39] * 72], [1.0] * 72, {}])
def test_wrong_input_embeds(served, value):
    assert refusal(served.http.post("/generate", json={"input_embeds": value}))["param"] == "input_embeds"


def test_what_needs_tokens_or_a_flag_is_refused(served, server):
    assert refusal(served.complete(prompt_embeds=packed(VECTORS), echo=True))["param"] == "echo"
    assert refusal(served.chat(prompt_embeds=packed(VECTORS)))["param"] == "prompt_embeds"
    assert "--enable-prompt-embeds" in refusal(server.complete(prompt_embeds=packed(VECTORS)))["message"]


def test_a_prompts_own_embeddings_give_its_answer(tiny_model):
    ids, params = list(range(300, 330)), SamplingParams(temperature=0, max_tokens=8)
    vectors = reference(tiny_model).get_input_embeddings().weight[ids]
    prompts = [{"prompt_token_ids": ids}, {"prompt_embeds": vectors}, {"prompt_embeds": vectors.detach().numpy()}]
    with LLM(tiny_model, quantization="none") as llm:
        assert len({tuple(each.outputs[0].token_ids) for each in llm.generate(prompts, params)}) == 1
        with pytest.raises(Refusal, match=r"prompt_embeds.*finite"):
            llm.generate({"prompt_embeds": np.full((3, 72), np.nan)})
