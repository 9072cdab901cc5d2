"""Qwen3.5, LFM2 and Granite with Mamba 2, against Transformers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from ferrule import LLM, _native
from ferrule.core.errors import StartupError
from ferrule.runners.protocol import Chunk, StatePlan
from tests.runners.parity import TOKENS, chunk_of, in_steps, logits_of, open_runner, our_logits, their_logits
from tests.stateful import CONVOLUTIONS, DELTA_NET, KINDS, MAMBA
from tests.support import edit_json, random_adapter, random_checkpoint, tokenizer_file

EXACT = {"quantization": "none", "kv_cache_dtype": "float32"}
ROPE = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
MODELS = {
    "qwen": ("Qwen3_5", DELTA_NET | {"rope_parameters": ROPE, "attention_bias": True, "linear_conv_kernel_dim": 3}),
    "qwen, attention last": (
        "Qwen3_5",
        DELTA_NET
        | {"layer_types": None, "full_attention_interval": 3, "tie_word_embeddings": True, "rms_norm_eps": 0.01},
    ),
    "lfm2": ("Lfm2", CONVOLUTIONS | {"conv_bias": True, "conv_L_cache": 5, "block_ffn_dim_multiplier": 1.3}),
    "lfm2, a convolution last": (
        "Lfm2",
        {"full_attn_idxs": [1], "block_auto_adjust_ff_dim": False, "norm_eps": 0.01, "tie_word_embeddings": False},
    ),
    "granite": (
        "GraniteMoeHybrid",
        MAMBA | {"mamba_n_groups": 2, "mamba_proj_bias": True, "mamba_d_conv": 3, "time_step_limit": (0.3, 1.5)},
    ),
    "granite with experts and no attention": (
        "GraniteMoeHybrid",
        MAMBA
        | {
            "layer_types": None,
            "use_cache": False,
            "mamba_expand": 3,
            "mamba_conv_bias": False,
            "residual_multiplier": 0.3,
        }
        | {"num_local_experts": 4, "num_experts_per_tok": 2},
    ),
}


def save(folder, name):
    family, options = MODELS[name]
    return random_checkpoint(folder, family, vocab_size=1003, **options)


@pytest.mark.parametrize("name", MODELS)
def test_whole_in_chunks_and_from_a_snapshot_beside_others(tmp_path, name):
    expected = their_logits(save(tmp_path, name), TOKENS)
    for kernel in _native.kernels():
        runner, _ = open_runner(tmp_path, kernel=kernel, **EXACT)
        whole = in_steps(runner, TOKENS, len(TOKENS))
        assert np.abs(whole - expected).max() < 1e-3
        for rows in (1, 37):
            assert np.array_equal(whole, in_steps(runner, TOKENS, rows))
        other = Chunk(TOKENS[:32] + TOKENS[:70:-1], 0, [6, 7, 8, 9], [], state=StatePlan(None, [(32, 4), (51, 2)]))
        resumed = replace(
            chunk_of(runner, TOKENS, 32, 90, [6, 7, 13, 12, 11, 10]), state=StatePlan(4, [(33, 5), (90, 1)])
        )
        after = Chunk(TOKENS[7:12], 0, [14], [4], state=StatePlan(None, [(5, 3)]))
        assert np.array_equal(whole[32:], logits_of(runner, other, resumed, after)[:-1])


@pytest.mark.parametrize("name", ["qwen", "lfm2", "granite"])
def test_an_adapter_on_every_projection(tmp_path, name):
    save(base := tmp_path / "base", name)
    tuned = random_adapter(tmp_path / "adapter", base)
    ours = our_logits(base, TOKENS, tmp_path / "adapter", **EXACT)
    assert np.abs(ours - their_logits(tuned, TOKENS)).max() < 1e-3
    assert np.abs(ours - our_logits(base, TOKENS, **EXACT)).max() > 0.1


def test_the_text_model_of_a_multimodal_qwen(tmp_path):
    text = save(tmp_path / "text", "qwen")
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 72}
    config = transformers.Qwen3_5Config(text_config=text.config.to_dict(), vision_config=vision)
    whole = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        whole.model.language_model.load_state_dict(text.model.state_dict())
        whole.lm_head.weight.copy_(text.lm_head.weight)
    whole.save_pretrained(tmp_path / "whole")
    shutil.copy(tokenizer_file(), tmp_path / "whole")
    assert np.abs(our_logits(tmp_path / "whole", TOKENS, **EXACT) - their_logits(whole, TOKENS)).max() < 1e-3


def test_lfm2_with_the_older_names_in_its_config(tmp_path):
    model = save(tmp_path, "lfm2")
    config = json.loads((tmp_path / "config.json").read_text())
    for name in ("intermediate_size", "layer_types", "rope_parameters", "tie_word_embeddings"):
        del config[name]
    (tmp_path / "config.json").write_text(json.dumps(config | {"block_ff_dim": 100, "full_attn_idxs": [2]}))
    assert np.abs(our_logits(tmp_path, TOKENS, **EXACT) - their_logits(model, TOKENS)).max() < 1e-3


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen", {"linear_num_key_heads": 3}),
        ("qwen", {"attn_output_gate": False}),
        ("lfm2", {"conv_L_cache": 17}),
        ("lfm2", {"layer_types": ["conv", "conv", "sliding_attention"]}),
        ("granite", {"time_step_limit": "none"}),
        ("granite", {"mamba_n_heads": 7}),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, name, change):
    save(tmp_path, name)
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(StartupError, match=next(iter(change))):
        LLM(tmp_path, runner="cpu")


@pytest.fixture
def recurrent_model(tmp_path):
    random_checkpoint(tmp_path, **KINDS["convolutions"])
    return tmp_path


@pytest.mark.parametrize("choice", [{"runner": "torch"}, {"device": "cuda"}])
def test_pytorch_is_refused_before_the_weights_are_needed(recurrent_model, choice):
    (recurrent_model / "model.safetensors").unlink()
    with pytest.raises(StartupError, match="recurrent layers, which only the CPU runner"):
        LLM(recurrent_model, **choice)


def test_it_stays_on_the_cpu_where_there_is_a_gpu(recurrent_model, monkeypatch):
    monkeypatch.setattr("ferrule.runners.loading._has_gpu", lambda: True)
    with LLM(recurrent_model) as llm:
        assert llm._service.model.runner.states
