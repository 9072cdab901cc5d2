import json
from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from ferrule import StartupError
from ferrule.cli import main
from ferrule.core import machine
from ferrule.core.settings import Settings
from ferrule.families import llama
from ferrule.families.registry import read_architecture
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors import list_tensors
from ferrule.runners.census import check_tensors
from ferrule.runners.loading import load_model
from tests.model.gguf.files import CONVERTED, edited
from tests.support import random_checkpoint

HERMES = "{{ tools | tojson }}{% for each in messages %}{{ each.content }}{% endfor %}{# <tool_call> #}"
THINKING = "{% if enable_thinking is false %}<think></think>{% endif %}"


def check(capsys, model, *flags):
    status = main(["check-model", str(model), "--json", *flags])
    return status, json.loads(capsys.readouterr().out)


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("quantization", ["auto", "none"])
def test_the_memory_is_what_loading_then_takes(capsys, tiny_model, quantization):
    status, found = check(capsys, tiny_model, "--quantization", quantization)
    runner = load_model(Settings(model=str(tiny_model), quantization=quantization)).runner
    assert (status, found["runner"], found["task"], found["context"]) == (0, "cpu", "generate", 512)
    assert runner.weight_bytes <= found["weight_bytes"] < 1.01 * runner.weight_bytes
    assert found["cache_bytes"] == runner.page_bytes * 512 // runner.page_size


def test_the_formats_come_from_the_template(capsys, tmp_path):
    path = edited(tmp_path / "a.gguf", {"tokenizer.chat_template": HERMES + THINKING})
    assert main(["check-model", str(path)]) == 0
    lines = dict(map(str.strip, line.split(":", 1)) for line in capsys.readouterr().out.splitlines())
    assert (lines["Runner"], lines["Tools"], lines["Thoughts"]) == ("cpu", "hermes", "qwen3")


def test_each_thing_that_is_missing_is_named(capsys, editable_model, monkeypatch):
    monkeypatch.setattr(machine, "has_torch", lambda: False)
    change_config(editable_model, hidden_act="relu")
    (editable_model / "tokenizer.json").unlink()
    status, found = check(capsys, editable_model)
    assert (status, found["runner"]) == (1, None)
    runner, tokenizer = found["missing"]
    assert "hidden_act to 'relu'" in runner
    assert "[torch]" in runner
    assert "tokenizer.json" in tokenizer


@pytest.mark.parametrize("runner", ["cpu", "gpu", "torch"])
def test_a_tensor_that_is_missing_or_misshapen_is_named(capsys, editable_model, runner):
    name, path = "model.layers.1.mlp.up_proj.weight", editable_model / "model.safetensors"
    weights = load_file(path)
    for changed, message in (({name: weights.pop(name)[1:]}, f"{name} has shape"), ({}, f"The weights lack {name}")):
        save_file(weights | changed, path)
        status, found = check(capsys, editable_model, "--runner", runner)
        assert status == 1 and message in found["missing"][0]


def test_every_family_has_all_its_tensors_and_no_more():
    paths = sorted(CONVERTED.glob("**/*.gguf"))
    for path in paths:
        checkpoint = open_checkpoint(str(path), None)
        architecture, source = read_architecture(checkpoint.config), list_tensors(checkpoint)
        check_tensors(architecture, source)
    assert len(paths) > 10
    with pytest.raises(StartupError, match="surplus"):
        check_tensors(architecture, replace(source, tensors={"surplus.weight": None, **source.tensors}))


@pytest.mark.parametrize("runner", ["auto", "gpu"])
def test_a_split_is_sized_or_refused(capsys, tiny_model, runner):
    flags = ["--runner", runner, "--dtype", "float32", "--tensor-parallel-size"]
    (_, whole), (status, split) = (check(capsys, tiny_model, *flags, size) for size in "12")
    assert (status, split["runner"], split["ranks"]) == (0, runner.replace("auto", "torch"), 2)
    assert split["cache_bytes"] == 512 * 3 * 2 * 2 * 12 * 4
    copies = split["weight_bytes"] / whole["weight_bytes"]  # it is nearly all embeddings, which the GPU runner repeats
    assert copies == pytest.approx(2 if runner == "gpu" else 1, rel=0.05)
    assert main(["check-model", str(tiny_model), *flags, "3"]) == 1
    assert "sizes that work: 1, 2." in capsys.readouterr().out


def test_a_file_that_cannot_be_opened_is_named(capsys, tmp_path):
    status, found = check(capsys, edited(tmp_path / "a.gguf", {"general.architecture": "rwkv7"}))
    assert status == 1
    assert "'rwkv7'" in found["missing"][0]


def test_what_falls_to_pytorch_says_why(capsys, editable_model):
    change_config(editable_model, hidden_act="relu")
    status, found = check(capsys, editable_model)
    assert (status, found["runner"]) == (0, "torch")
    assert "hidden_act" in found["reason"]
    assert found["weight_bytes"] == pytest.approx((editable_model / "model.safetensors").stat().st_size, rel=0.01)
    change_config(editable_model, model_type="unheard_of")
    assert "unheard_of" in check(capsys, editable_model)[1]["missing"][0]


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["llama3", "mixtral", "granite4_mamba_moe", "qwen3_5", "encoders/bert", "encoders/xlm_roberta"]
)
def test_verify_compares_a_gguf_file_with_its_dequantized_weights(capsys, name):
    status, found = check(capsys, CONVERTED / f"{name}.gguf", "--verify")
    assert status == 0
    assert found["comparison"]["value"] < 1e-3


@pytest.mark.full
def test_verify_finds_a_misread_model(capsys, tmp_path, monkeypatch):
    random_checkpoint(tmp_path, hidden_act="tanh")
    monkeypatch.setattr(llama, "require_neutral", lambda config: None)
    status, found = check(capsys, tmp_path, "--verify")
    assert (status, found["runner"], found["comparison"]["agrees"]) == (1, "cpu", False)
