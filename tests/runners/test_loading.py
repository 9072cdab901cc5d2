import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ferrule import LLM, SamplingParams, StartupError
from ferrule.core import machine
from tests.support import edit_json


def failure(model, **settings):
    with pytest.raises(StartupError) as caught:
        LLM(model, **settings)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 4}}, "low_freq_factor"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"layer_types": ["linear_attention"] * 3}, "layer_types"),
        ({"num_key_value_heads": 4}, "num_key_value_heads"),
        ({"hidden_size": "72"}, "hidden_size"),
        ({"intermediate_size": 64}, "gate_proj"),
        ({"num_hidden_layers": 4}, "model.layers.3"),
        ({"num_hidden_layers": 2}, "model.layers.2"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(editable_model, changes, named):
    edit_json(editable_model / "config.json", **changes)
    assert named in failure(editable_model, runner="cpu")


def test_a_family_that_the_cpu_runner_lacks_gets_the_install_command(editable_model, monkeypatch):
    edit_json(editable_model / "config.json", architectures=["GPT2LMHeadModel"])
    monkeypatch.setattr("ferrule.core.machine.has_torch", lambda: False)
    assert 'pip install ".[torch]"' in failure(editable_model)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors", "generation_config.json"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_file_is_named(editable_model, name, share):
    content = (editable_model / name).read_bytes()
    (editable_model / name).write_bytes(content[: int(len(content) * share)])
    assert f"{name} is damaged" in failure(editable_model)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(editable_model, name):
    (editable_model / name).unlink()
    assert f"has no {name}" in failure(editable_model)


@pytest.mark.parametrize("name", ["model.norm.weight", "model.layers.1.mlp.up_proj.weight"])
def test_weights_that_are_not_numbers(editable_model, name):
    tensors = load_file(editable_model / "model.safetensors")
    tensors[name] = tensors[name].copy()
    tensors[name].flat[5] = np.nan
    save_file(tensors, editable_model / "model.safetensors")
    assert name in failure(editable_model)


def test_too_little_memory(tiny_model, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 100 << 20)
    assert "Not enough memory" in failure(tiny_model)


def test_a_small_cache_shortens_the_context_unless_one_was_asked_for(tiny_model):
    assert "--max-model-len" in failure(tiny_model, kv_cache_memory_bytes=50_000, max_model_len=512)
    with LLM(tiny_model, kv_cache_memory_bytes=50_000) as llm:
        (result,) = llm.generate("Hello", SamplingParams(ignore_eos=True))
    assert len(result.prompt_token_ids) + len(result.outputs[0].token_ids) == 112


def test_the_generation_config_supplies_defaults(editable_model):
    edit_json(editable_model / "generation_config.json", top_k=1)
    with LLM(editable_model) as llm:
        default, greedy, free = llm.generate(
            ["Hello"] * 3,
            [SamplingParams(max_tokens=8, seed=1, **each) for each in ({}, {"temperature": 0}, {"top_k": 0})],
        )
    assert default.outputs == greedy.outputs != free.outputs
