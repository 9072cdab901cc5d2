"""The CPU runner against Transformers in float32."""

import pytest
from safetensors.torch import load_file, save_file

from ferrule import _native
from tests.runners.parity import PROSE, assert_exact, open_runner, our_logits, their_logits
from tests.support import SMALL, edit_json, mean_kl, random_adapter, random_checkpoint, reference

LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE |= {"original_max_position_embeddings": 64}


@pytest.mark.parametrize("kernel", _native.kernels())
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Llama", {}),
        ("Llama", {"dtype": "bfloat16", "tie_word_embeddings": True, "shard_size": "60KB"}),
        ("Llama", {"dtype": "float16", "attention_bias": True, "mlp_bias": True, "head_dim": 20}),
        ("Llama", {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0}, "num_key_value_heads": 6}),
        ("Llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 1e4}}),
        ("Mistral", {"sliding_window": 23}),
        ("Mistral", {"sliding_window": None}),
        ("Qwen2", {}),
        ("Qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
        ("Qwen3", {"head_dim": 32}),
    ],
)
def test_every_family_matches_in_float32(tmp_path, kernel, family, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, family, vocab_size=1003, **options), kernel=kernel)


def test_the_older_spelling_of_rope_settings(tmp_path):
    model = random_checkpoint(tmp_path, vocab_size=1003, rope_parameters=LLAMA3_ROPE | {"rope_theta": 500.0})
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_scaling=LLAMA3_ROPE, rope_theta=500)
    assert_exact(tmp_path, model)


@pytest.mark.parametrize("differs", [False, True])
def test_a_stored_head_is_used_if_it_differs_from_the_embeddings_it_is_tied_to(tmp_path, differs):
    model = random_checkpoint(tmp_path, vocab_size=1003, tie_word_embeddings=True)
    tied_bytes = open_runner(tmp_path)[0].weight_bytes
    tensors = load_file(tmp_path / "model.safetensors")
    head = tensors["model.embed_tokens.weight"].clone()
    head[-1] += differs
    save_file(tensors | {"lm_head.weight": head}, tmp_path / "model.safetensors")
    assert_exact(tmp_path, reference(tmp_path) if differs else model)
    assert (open_runner(tmp_path)[0].weight_bytes > tied_bytes) == differs


def test_tensors_of_mixed_types(tmp_path):
    model = random_checkpoint(tmp_path, vocab_size=1003, dtype="bfloat16")
    tensors = load_file(tmp_path / "model.safetensors")
    mixed = {name: tensor.float() if "k_proj" in name else tensor.clone() for name, tensor in tensors.items()}
    save_file(mixed, tmp_path / "model.safetensors")
    assert_exact(tmp_path, model)


@pytest.mark.parametrize("kernel", _native.kernels())
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"r": 37, "use_rslora": True, "target_modules": ["k_proj", "up_proj"]},
        {"rank_pattern": {"v_proj": 17}, "alpha_pattern": {r"layers\.1\..*": 3}, "lora_alpha": 2},
    ],
)
def test_an_adapter_matches_peft_in_float32(tmp_path, kernel, options):
    random_checkpoint(tmp_path / "base", vocab_size=1003)
    model = random_adapter(tmp_path / "adapter", tmp_path / "base", **options)
    assert_exact(tmp_path / "base", model, kernel=kernel, adapter=tmp_path / "adapter")


@pytest.mark.parametrize("adapted", [False, True])
def test_int8_stays_close_to_float32_on_prose(vocabulary, tmp_path, adapted):
    tokens = vocabulary.encode(PROSE)
    assert len(tokens) >= 500
    model = random_adapter(tmp_path, SMALL, spread=0.04, r=8) if adapted else reference(SMALL)
    exact = their_logits(model, tokens)
    divergence = mean_kl(exact, our_logits(SMALL, tokens, tmp_path if adapted else None))
    print(f"mean KL over {len(tokens)} tokens: {divergence:.5f}")
    assert divergence <= 0.003
    if adapted:
        with model.disable_adapter():
            print(f"mean KL without the adapter: {(without := mean_kl(exact, their_logits(model, tokens))):.5f}")
        assert without > 0.02  # far beyond the bound, so an adapter that is ignored cannot pass
