"""Mixtures of experts on the CPU runner, against Transformers."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ferrule import LLM, StartupError, _native
from tests.runners.parity import TOKENS, assert_exact, our_logits, their_logits
from tests.support import edit_json, random_adapter, random_checkpoint

EXPERTS = {"vocab_size": 1003, "num_local_experts": 7, "num_experts_per_tok": 3}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3, "residual_multiplier": 0.3, "logits_scaling": 4}
HYBRID = {"layer_types": ["attention"] * 3, "shared_intermediate_size": 84, "mamba_n_heads": 4}
QWEN = {"vocab_size": 1003, "num_experts": 18, "num_experts_per_tok": 4, "moe_intermediate_size": 44}
MODELS = {
    "granite": ("GraniteMoe", EXPERTS | GRANITE | {"dtype": "bfloat16", "tie_word_embeddings": True}),
    "granite, all experts": ("GraniteMoe", EXPERTS | {"num_experts_per_tok": 7, "attention_bias": True}),
    "granite, shared": ("GraniteMoeShared", EXPERTS | GRANITE | {"shared_intermediate_size": 84}),
    "granite, hybrid": ("GraniteMoeHybrid", EXPERTS | GRANITE | HYBRID),
    "mixtral": ("Mixtral", EXPERTS | {"sliding_window": 23, "head_dim": 20}),
    "mixtral, one expert": ("Mixtral", EXPERTS | {"num_local_experts": 2, "num_experts_per_tok": 1}),
    "qwen": ("Qwen3Moe", QWEN | {"norm_topk_prob": True, "head_dim": 32, "mlp_only_layers": [1]}),
    "qwen, sparse": ("Qwen3Moe", QWEN | {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 9}),
}


def random_model(folder, name):
    family, options = MODELS[name]
    return random_checkpoint(folder, family, **options)


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_in_float32(tmp_path, name):
    assert_exact(tmp_path, random_model(tmp_path, name))


@pytest.mark.parametrize("name", ["granite", "mixtral", "qwen"])
def test_experts_may_be_saved_stacked(tmp_path, name):
    model = random_model(tmp_path, name)
    as_on_the_hub = (tmp_path / "model.safetensors").read_bytes()[:20_000]
    model.save_pretrained(tmp_path, save_original_format=False)
    assert b"experts.gate_up_proj" not in as_on_the_hub
    assert any(each.endswith("experts.gate_up_proj") for each in load_file(tmp_path / "model.safetensors"))
    assert_exact(tmp_path, model)


@pytest.mark.parametrize("kernel", _native.kernels())
def test_int8_has_the_same_bits_in_any_steps_on_any_threads(tmp_path, kernel):
    """Two experts share 300 rows, which is several blocks each."""
    model, tokens = random_model(tmp_path, "mixtral, one expert"), (TOKENS * 4)[:300]
    whole = our_logits(tmp_path, tokens, rows=300, kernel=kernel, threads=3)
    for rows, threads in (1, 2), (5, 1):
        assert np.array_equal(whole, our_logits(tmp_path, tokens, rows=rows, kernel=kernel, threads=threads))
    exact = their_logits(model, tokens)
    assert np.median(abs(exact - whole)) < 0.1 * exact.std()  # not the largest: rounding sends a few rows elsewhere


def test_an_adapter_of_the_attention_matches_peft(tmp_path):
    random_model(tmp_path / "base", "granite")
    model = random_adapter(tmp_path / "adapter", tmp_path / "base", target_modules=["q_proj", "v_proj", "o_proj"])
    assert_exact(tmp_path / "base", model, adapter=tmp_path / "adapter")


def test_a_missing_expert_is_named(tmp_path):
    random_model(tmp_path, "qwen")
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.2.mlp.experts.17.up_proj.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(StartupError, match=r"layers\.2\.mlp\.experts\.17\.up_proj"):
        our_logits(tmp_path, TOKENS)


@pytest.mark.parametrize(
    "change", [{"num_experts_per_tok": 8}, {"num_experts_per_tok": 0}, {"num_local_experts": 10**9}]
)
def test_impossible_counts_are_refused_by_name(tmp_path, change):
    random_model(tmp_path, "mixtral")
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(StartupError, match=next(iter(change))):
        LLM(tmp_path, runner="cpu")
