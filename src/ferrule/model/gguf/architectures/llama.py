"""Llama, under whose name Mistral and Mixtral go too, Ministral 3 and SmolLM3."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation

_MOST_STRETCH = 1024  # a Ministral 3 keeps a number for each multiple of its trained length


def read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    config = decoder.read_config(contents, architecture, model_type)
    decoder.unpermute_heads(contents, config)
    return config | {"mlp_bias": bool(contents.in_layers("ffn_down.bias"))}


def read_llama(contents: Contents) -> Translation:
    names = ("MixtralForCausalLM", "mixtral") if contents.keys.get("expert_count") else ("LlamaForCausalLM", "llama")
    config = read_config(contents, *names)
    if names[1] == "llama" and (window := _window(contents, config)):
        config |= {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": window}
    return decoder.translation(contents, config)


def _window(contents: Contents, config: Json) -> int:
    """The converter leaves it out. Only Mistral 7B v0.1 and the models tuned from it have one, and their own sizes."""
    sizes = config["intermediate_size"], config["max_position_embeddings"], config["rope_parameters"]["rope_theta"]
    is_first_mistral = sizes == (14336, 32768, 1e4) and config["num_hidden_layers"] == 32
    return contents.keys.count("attention.sliding_window", 4096 if is_first_mistral else 0, least=0)


def read_mistral3(contents: Contents) -> Translation:
    keys = contents.keys
    if keys.get("attention.temperature_scale") is None:  # Mistral Small 3
        return read_llama(contents)
    config = read_config(contents, "Ministral3ForCausalLM", "ministral3")
    if config["max_position_embeddings"] > _MOST_STRETCH * decoder.trained_length(contents):
        raise keys.wrong("context_length", "a length that its rope.scaling.factor reaches")
    config["rope_parameters"] |= {
        "llama_4_scaling_beta": keys.get("attention.temperature_scale"),
        "mscale": 1.0,  # no key holds it, and it is 1 in every published model
        "mscale_all_dim": keys.get("rope.scaling.yarn_log_multiplier"),
    }
    return decoder.translation(contents, config)


def read_smollm3(contents: Contents) -> Translation:
    config = read_config(contents, "SmolLM3ForCausalLM", "smollm3")
    if contents.keys.get("attention.rope_pattern") is not None:
        rotates = contents.keys.items("attention.rope_pattern", bool, config["num_hidden_layers"])
        config["no_rope_layers"] = list(map(int, rotates))
    return decoder.translation(contents, config)


READERS = {"llama": read_llama, "mistral3": read_mistral3, "smollm3": read_smollm3}
