"""Llama, under whose name Mistral goes too, and SmolLM3."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents


def read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    config = decoder.read_config(contents, architecture, model_type)
    decoder.unpermute_heads(contents, config)
    return config | {"mlp_bias": bool(contents.in_layers("ffn_down.bias"))}


def read_llama(contents: Contents) -> decoder.Translation:
    return decoder.translation(contents, read_config(contents, "LlamaForCausalLM", "llama"))


def read_smollm3(contents: Contents) -> decoder.Translation:
    config = read_config(contents, "SmolLM3ForCausalLM", "smollm3")
    if contents.keys.get("attention.rope_pattern") is not None:
        rotates = contents.keys.items("attention.rope_pattern", bool, config["num_hidden_layers"])
        config["no_rope_layers"] = list(map(int, rotates))
    return decoder.translation(contents, config)


READERS = {"llama": read_llama, "smollm3": read_smollm3}
