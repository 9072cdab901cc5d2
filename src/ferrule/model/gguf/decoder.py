"""What GGUF's decoders share: most keys, most tensor names, and some of the converter's changes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.model.checkpoint import damaged
from ferrule.model.gguf.contents import Contents, Translation
from ferrule.model.tensors import views
from ferrule.model.tensors.source import Tensor

_MODULES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_IN_LAYER = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
# Keys that change the arithmetic, with the value that leaves it as it is.
_NEUTRAL = {"attention.causal": True, "attn_logit_softcapping": 0, "attention.clamp_kqv": 0, "hidden_activation": None}
_YARN = {"yarn_attn_factor": "attention_factor", "yarn_beta_fast": "beta_fast", "yarn_beta_slow": "beta_slow"}
_YARN["yarn_truncate"] = "truncate"


def read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    """Where layers differ, this has the most KV heads and the narrowest feed-forward."""
    keys, layers = contents.keys, contents.layer_count()
    _require_plain(contents)
    hidden_size, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    config = {
        "architectures": [architecture],
        "model_type": model_type,
        "vocab_size": contents.vocabulary_size(hidden_size),
        "hidden_size": hidden_size,
        "intermediate_size": min(keys.each_layer("feed_forward_length", layers)),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": max(keys.each_layer("attention.head_count_kv", layers, heads)),
        "head_dim": keys.count("attention.key_length", hidden_size // heads or 1),
        "max_position_embeddings": keys.count("context_length"),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "tie_word_embeddings": "output.weight" not in contents.tensors,
        "attention_bias": bool(contents.in_layers("attn_output.bias")),
    }
    _check_widths(contents, config)
    return config | _experts(contents, config) | {"rope_parameters": _rope(contents, config)}


def trained_length(contents: Contents) -> int:
    return contents.keys.count("rope.scaling.original_context_length", contents.keys.count("context_length"))


def translation(
    contents: Contents, config: Json, in_layer: Mapping[str, str] = {}, modules: Mapping[str, str] = {}
) -> Translation:
    """The two tables hold the names that are not Llama's."""
    return Translation(config, contents.renamed({**_MODULES, **modules}, {**_IN_LAYER, **in_layer}, "model.layers"))


def unpermute_heads(contents: Contents, config: Json) -> None:
    """For Llama's relatives, the converter interleaves the two halves of each query head and key head."""
    head_dim = config["head_dim"]

    def unpermuted(tensor: Tensor) -> Tensor:
        if head_dim % 2 or tensor.shape[0] % head_dim:
            raise damaged(tensor.path, f"{tensor.name} has shape {tensor.shape}, for heads of {head_dim}")
        return views.reordered(tensor, np.arange(tensor.shape[0]).reshape(-1, head_dim // 2, 2).swapaxes(1, 2).ravel())

    for ending in ("attn_q.weight", "attn_q.bias", "attn_k.weight", "attn_k.bias"):
        contents.change(ending, unpermuted)


def remove_norm_offsets(contents: Contents) -> None:
    """For norms that multiply by one plus their weight, the converter stores that sum. Taking it apart is exact."""
    for name, tensor in contents.tensors.items():
        if name.endswith("norm.weight") and not name.endswith("ssm_norm.weight"):
            contents.tensors[name] = views.computed(tensor, lambda weight: weight - 1)


def join(contents: Contents, first: str, second: str) -> None:
    """In each layer, the module `first` takes the rows of `second` after its own."""
    for name in contents.in_layers(f"{first}.weight"):
        parts = [contents.tensors[name], contents.require(name.replace(first, second))]
        contents.tensors[name] = views.joined(parts)
        del contents.tensors[parts[1].name]


def _require_plain(contents: Contents) -> None:
    keys = contents.keys
    if keys.get("pooling_type"):
        raise StartupError(
            f"{keys.path.name} makes embeddings with a decoder, which needs PyTorch; use its safetensors."
        )
    for key, neutral in _NEUTRAL.items():
        if keys.get(key, neutral) != neutral:
            raise keys.unimplemented(key)
    if contents.metadata.get("prism.hadamard.version") is not None:
        raise contents.metadata.unimplemented("prism.hadamard.version")


def _check_widths(contents: Contents, config: Json) -> None:
    keys, hidden_size, heads = contents.keys, config["hidden_size"], config["num_attention_heads"]
    head_dims = {config["head_dim"], keys.count("attention.key_length_swa", config["head_dim"])}
    outputs = {contents.tensors[name].shape for name in contents.in_layers("attn_output.weight")}
    if outputs != (implied := {(hidden_size, heads * head_dim) for head_dim in head_dims}):
        raise damaged(keys.path, f"its attn_output have shapes {outputs}, where its header implies {implied}")
    shared = keys.count("expert_shared_feed_forward_length", 0, least=0)  # Granite 4's, with or without experts
    for layer, width in enumerate(keys.each_layer("feed_forward_length", config["num_hidden_layers"])):
        if (name := f"blk.{layer}.ffn_down.weight") in contents.tensors:
            contents.require(name, hidden_size, shared or width)


def _experts(contents: Contents, config: Json) -> Json:
    keys, stacks = contents.keys, contents.in_layers("ffn_down_exps.weight")
    if not stacks and not keys.get("expert_count"):
        return {}
    experts, width = keys.count("expert_count"), keys.count("expert_feed_forward_length", config["intermediate_size"])
    for name in stacks or ["blk.0.ffn_down_exps.weight"]:
        contents.require(name, experts, config["hidden_size"], width)
    used = keys.count("expert_used_count")
    return {"num_local_experts": experts, "num_experts_per_tok": used, "moe_intermediate_size": width}


def _rope(contents: Contents, config: Json) -> Json:
    keys, scaling = contents.keys.under("rope"), contents.keys.under("rope.scaling")
    rope: Json = {"rope_type": "default", "rope_theta": keys.number("freq_base", 10000.0)}
    if (width := keys.count("dimension_count", config["head_dim"])) != config["head_dim"]:
        rope["partial_rotary_factor"] = width / config["head_dim"]
    kind = scaling.text("type", "linear")
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise scaling.unimplemented("type")
    factor = scaling.number("factor", keys.get("scale_linear", 1))  # the second is the key of older files
    trained = {"original_max_position_embeddings": trained_length(contents)}
    if kind == "linear" and factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    elif kind == "yarn":
        if scaling.get("yarn_ext_factor", 1) != 1:
            raise scaling.unimplemented("yarn_ext_factor")
        rope |= {name: scaling.get(key) for key, name in _YARN.items() if scaling.get(key) is not None}
        rope |= {"rope_type": kind, "factor": factor, **trained}
    # Llama 3's scaling is stored as what each frequency is divided by, which is how longrope states its own.
    always = contents.take_factors("rope_freqs.weight", width // 2)
    short = contents.take_factors("rope_factors_short.weight", width // 2) or always
    long = contents.take_factors("rope_factors_long.weight", width // 2) or always
    if short or long:
        if rope["rope_type"] != "default" or not (short and long):
            raise scaling.unimplemented("type")
        rope |= {"rope_type": "longrope", "short_factor": short, "long_factor": long, **trained}
        rope["attention_factor"] = scaling.number("attn_factor", 1.0)
    return rope
