"""Gemma 3 and Gemma 4."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.checkpoint import damaged
from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation

_SLIDING, _FULL = "sliding_attention", "full_attention"
_LAYERS_OF_27B = 62  # the one size whose scores are not scaled by its heads' size, which no key records
_STANDS_STILL = 1e20  # a frequency that is divided by more than this
_IN_LAYER = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
}
_MODULES = {
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}


def read_gemma3(contents: Contents) -> Translation:
    config = _read_config(contents, "Gemma3ForCausalLM", "gemma3_text")
    is_27b = config["num_hidden_layers"] == _LAYERS_OF_27B
    config["query_pre_attn_scalar"] = (
        config["hidden_size"] // config["num_attention_heads"] if is_27b else config["head_dim"]
    )
    decoder.remove_norm_offsets(contents)
    return decoder.translation(contents, config, _IN_LAYER)


def read_gemma4(contents: Contents) -> Translation:
    config, keys = _read_config(contents, "Gemma4ForCausalLM", "gemma4_text"), contents.keys
    layers, kinds = config["num_hidden_layers"], config["layer_types"]
    kv_heads = dict(zip(kinds, keys.each_layer("attention.head_count_kv", layers), strict=True))
    input_width = keys.count("embedding_length_per_layer_input", 0, least=0)
    if input_width:
        contents.require("per_layer_token_embd.weight", config["vocab_size"], layers * input_width)
    config["rope_parameters"][_FULL] = _proportional_rope(contents, config["rope_parameters"][_FULL])
    config |= {
        "global_head_dim": config["head_dim"],
        "head_dim": keys.count("attention.key_length_swa"),
        "num_key_value_heads": kv_heads.get(_SLIDING, config["num_key_value_heads"]),
        "num_global_key_value_heads": kv_heads.get(_FULL),
        "attention_k_eq_v": len(contents.in_layers("attn_v.weight")) < len(contents.in_layers("attn_k.weight")),
        "num_kv_shared_layers": keys.count("attention.shared_kv_layers", 0, least=0),
        "use_double_wide_mlp": len(set(keys.each_layer("feed_forward_length", layers))) > 1,
        "hidden_size_per_layer_input": input_width,
        "vocab_size_per_layer_input": config["vocab_size"],
    }
    return decoder.translation(contents, config, _IN_LAYER, _MODULES)


def _read_config(contents: Contents, architecture: str, model_type: str) -> Json:
    config, keys = decoder.read_config(contents, architecture, model_type), contents.keys
    layers, pattern = config["num_hidden_layers"], "attention.sliding_window_pattern"
    if window := keys.count("attention.sliding_window", 0, least=0):
        config["sliding_window"] = window
    if isinstance(keys.get(pattern), list):
        slides = keys.items(pattern, bool, layers)
    else:
        slides = [bool(window and (layer + 1) % keys.count(pattern, 6)) for layer in range(layers)]
    local = {"rope_type": "default", "rope_theta": keys.number("rope.freq_base_swa", 10000.0)}
    return config | {
        "layer_types": [_SLIDING if each else _FULL for each in slides],
        "rope_parameters": {_FULL: config["rope_parameters"], _SLIDING: local},
        "final_logit_softcapping": keys.get("final_logit_softcapping") or None,
    }


def _proportional_rope(contents: Contents, rope: Json) -> Json:
    """The converter stops the slow pairs by dividing their frequencies by a huge number."""
    factors = rope.get("long_factor", [])
    turning = factors.count(1)
    if not turning or min(factors[turning:], default=_STANDS_STILL) < _STANDS_STILL:
        raise damaged(contents.keys.path, "its rope_freqs.weight is not that of a Gemma 4")
    return {
        "rope_type": "proportional",
        "rope_theta": rope["rope_theta"],
        "partial_rotary_factor": turning / len(factors),
    }


READERS = {"gemma3": read_gemma3, "gemma4": read_gemma4}
