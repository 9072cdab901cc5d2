"""Phi-3 and Phi-4 against Transformers, and LongRoPE on both runners."""

import pytest
import torch

from ferrule import LLM, SamplingParams
from tests.runners.parity import assert_exact, their_logits
from tests.support import edit_json, random_adapter, random_checkpoint

PHI = {"pad_token_id": 0, "hidden_size": 96}
FACTORS = {"short_factor": [1, 1.1, 1.2, 1.5, 2, 2.5], "long_factor": [1.5, 2, 4, 9, 20, 40]}
TRAINED_LENGTH = 48


def random_phi4(folder, trained_length, **options):
    rope = {"rope_type": "longrope", "rope_theta": 500.0, "partial_rotary_factor": 0.75} | FACTORS
    options |= {"original_max_position_embeddings": trained_length, "rope_parameters": rope}
    return random_checkpoint(folder, "Phi3", **PHI | options)


@pytest.mark.parametrize("options", [{"sliding_window": 23}, {"dtype": "bfloat16", "partial_rotary_factor": 0.5}])
def test_it_matches_in_float32(tmp_path, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, "Phi3", vocab_size=1003, **PHI | options))


@pytest.mark.parametrize("trained_length", [89, 90])
@pytest.mark.parametrize("spelling", ["longrope", "su"])
def test_longrope_as_on_the_hub_on_either_side_of_the_trained_length(tmp_path, trained_length, spelling):
    model = random_phi4(tmp_path, trained_length, vocab_size=1003, tie_word_embeddings=True)
    older = {"rope_scaling": {"type": spelling} | FACTORS, "rope_theta": 500, "partial_rotary_factor": 0.75}
    edit_json(tmp_path / "config.json", rope_parameters=None, **older)
    assert_exact(tmp_path, model)


def test_an_adapter_of_the_fused_layers_matches_peft(tmp_path):
    random_phi4(tmp_path / "base", TRAINED_LENGTH, vocab_size=1003)
    model = random_adapter(tmp_path / "adapter", tmp_path / "base")
    assert_exact(tmp_path / "base", model, adapter=tmp_path / "adapter")


@pytest.mark.full
@pytest.mark.parametrize("runner", ["cpu", "torch"])
def test_each_token_is_what_transformers_gives_for_the_text_before_it(tmp_path, runner):
    """A short request, a long one in chunks, and one that grows past the trained length, with a prefix in common."""
    model = random_phi4(tmp_path, TRAINED_LENGTH)
    prompts = [{"prompt_token_ids": ([7, 8, 9, 10, 11] * 20)[:length]} for length in (20, 100, 43)]
    with LLM(tmp_path, runner=runner, dtype="float32", max_num_batched_tokens=32) as llm:
        for _ in "cold", "cached":
            results = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=9, logprobs=0, ignore_eos=True))
            for result in results:
                tokens, (answer,) = list(result.prompt_token_ids), result.outputs
                for token, table in zip(answer.token_ids, answer.logprobs, strict=True):
                    exact = torch.tensor(their_logits(model, tokens)[-1]).log_softmax(-1)
                    assert table[token].logprob == pytest.approx(exact.max().item(), abs=1e-3)
                    tokens.append(token)
    assert [each.num_cached_tokens for each in results] == [16, 96, 32]
