import json

import pytest

from ferrule import LLM
from ferrule.families import llama, qwen3
from ferrule.families.protocol import Family, Unimplemented
from ferrule.families.registry import families, read_architecture


@pytest.fixture
def config(tiny_model):
    return json.loads((tiny_model / "config.json").read_text())


def test_a_family_is_found_by_its_architecture_or_else_its_model_type(config):
    assert families()["Qwen3ForCausalLM"] is families()["qwen3"] is qwen3.FAMILY
    assert read_architecture(config | {"model_type": "qwen3"}).layers[0].mixer.head_norms is None
    assert read_architecture(config | {"model_type": "qwen3", "architectures": None}).layers[0].mixer.head_norms
    with pytest.raises(Unimplemented, match="LlamaForSequenceClassification"):
        read_architecture(config | {"architectures": ["LlamaForSequenceClassification"]})


def test_no_family_has_taken_the_name_of_another():
    assert all(families()[name] is family for family in families().values() for name in family.names)


def test_a_start_reads_the_config_once(tiny_model, config, monkeypatch):
    seen = []
    monkeypatch.setitem(families(), "LlamaForCausalLM", Family((), lambda each: seen.append(each) or llama.read(each)))
    with LLM(tiny_model):
        assert seen == [config]
