"""Gemma 3 and Gemma 4 on the CPU runner, against Transformers."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from ferrule import LLM, StartupError, _native
from tests.runners.parity import assert_exact, open_runner
from tests.support import edit_json, random_adapter, random_checkpoint

SLIDING, FULL = "sliding_attention", "full_attention"
LINEAR = {"rope_type": "linear", "factor": 8.0}
GEMMA3 = {"vocab_size": 1003, "head_dim": 20, "sliding_window": 19, "query_pre_attn_scalar": 90}
GEMMA3 |= {"layer_types": [SLIDING, FULL, SLIDING]}
GEMMA3 |= {"rope_parameters": {SLIDING: {"rope_theta": 70.0}, FULL: LINEAR | {"rope_theta": 900.0}}}
GEMMA4 = {"vocab_size": 1003, "vocab_size_per_layer_input": 1003, "hidden_size_per_layer_input": 12, "head_dim": 8}
GEMMA4 |= {"global_head_dim": 24, "sliding_window": 19, "num_hidden_layers": 6, "layer_types": [SLIDING, FULL] * 3}
SMALL_GEMMA4 = {"num_kv_shared_layers": 3, "use_double_wide_mlp": True, "final_logit_softcapping": 2.0}
LARGE_GEMMA4 = {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}


def random_gemma4(folder, **options):
    model = random_checkpoint(folder, "Gemma4", **json.loads(json.dumps(GEMMA4 | options)))
    with torch.no_grad():
        for index, layer in enumerate(model.model.layers):
            layer.layer_scalar.fill_(0.5 + index / 5)
            layer.self_attn.q_norm.weight *= 0.3  # nothing else scales the scores, and sharp ones magnify rounding
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kernel", _native.kernels())
@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"final_logit_softcapping": 2.0, "attention_bias": True}])
def test_gemma3_matches_in_float32(tmp_path, kernel, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, "Gemma3", **GEMMA3 | options), kernel=kernel)


def test_gemma3_as_its_config_is_on_the_hub(tmp_path):
    model = random_checkpoint(tmp_path, "Gemma3", **GEMMA3)
    older = {"sliding_window_pattern": 2, "rope_scaling": LINEAR, "rope_theta": 900, "rope_local_base_freq": 70}
    edit_json(tmp_path / "config.json", layer_types=None, rope_parameters=None, **older)
    assert_exact(tmp_path, model)


@pytest.mark.parametrize("options", [{"attention_bias": True}, SMALL_GEMMA4, LARGE_GEMMA4])
def test_gemma4_matches_in_float32_as_saved_and_as_on_the_hub(tmp_path, options):
    model = random_gemma4(tmp_path, **options)
    assert_exact(tmp_path, model)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["per_layer_config"]
    (tmp_path / "config.json").write_text(json.dumps(config | GEMMA4 | options))
    assert_exact(tmp_path, model)


def test_gemma4_ignores_the_keys_and_values_of_layers_that_share(tmp_path):
    model = random_gemma4(tmp_path, **SMALL_GEMMA4)
    tensors = load_file(tmp_path / "model.safetensors")
    spare = {f"model.layers.4.self_attn.{name}.weight": torch.ones(16, 72) for name in ("k_proj", "v_proj")}
    save_file(tensors | spare, tmp_path / "model.safetensors")
    assert_exact(tmp_path, model)


def test_gemma4_with_an_adapter_matches_peft(tmp_path):
    random_gemma4(tmp_path / "base", **SMALL_GEMMA4)
    model = random_adapter(tmp_path / "adapter", tmp_path / "base")
    assert_exact(tmp_path / "base", model, adapter=tmp_path / "adapter")


def test_gemma4_takes_no_embeddings_if_each_layer_needs_the_token(tmp_path):
    random_gemma4(tmp_path)
    assert open_runner(tmp_path)[0].abilities.embedding_width is None


@pytest.mark.parametrize(
    "change",
    [
        {"enable_moe_block": True},
        {"use_bidirectional_attention": "all"},
        {"num_kv_shared_layers": 5},
        {"vocab_size_per_layer_input": 1000},
        {"per_layer_config": {"1": {"head_dim": 24}}},
        {"hidden_activation": "relu"},
    ],
)
def test_what_the_cpu_runner_lacks_is_refused_by_name(tmp_path, change):
    random_gemma4(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(StartupError, match=next(iter(change))):
        LLM(tmp_path, runner="cpu")
