"""Gemma 3: norms after each block as well as before, a GELU gate, and sliding layers with positions of their own."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.attention import HeadNorms
from ferrule.families.blocks.config import count, layer_types, number, require_neutral, section, text_config
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.rope import read_rope
from ferrule.families.protocol import Family

SLIDING, FULL = "sliding_attention", "full_attention"
# A multimodal checkpoint's config leaves out whatever has its default.
DEFAULTS = {"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4}
DEFAULTS |= {"head_dim": 256, "max_position_embeddings": 131072, "tie_word_embeddings": True}
_OWN_DEFAULTS = {"vocab_size": 262208, "num_hidden_layers": 26}


def read_layer_kinds(config: Json) -> list[str]:
    period, layers = count(config, "sliding_window_pattern", 6), count(config, "num_hidden_layers")
    return layer_types(config) or [SLIDING if (layer + 1) % period else FULL for layer in range(layers)]


def read_plain(config: Json, norm_offset: float) -> Decoder:
    """With neither positions nor windows."""
    require_neutral(config, {"hidden_activation": ("gelu_pytorch_tanh",)})
    decoder = llama.read_plain(config | {"hidden_act": None, "final_logit_softcapping": None}, rope=lambda _: None)
    decoder = llama.with_attention_bias(decoder, config)
    decoder = decoder.with_feed_forward(replace(llama.read_feed_forward(config), activation="gelu_tanh"))
    norms = HeadNorms("self_attn.q_norm", "self_attn.k_norm", decoder.epsilon, norm_offset)
    modules = replace(
        decoder.modules,
        attention_output_norm="post_attention_layernorm",
        feed_forward_norm="pre_feedforward_layernorm",
        feed_forward_output_norm="post_feedforward_layernorm",
    )
    is_capped = config.get("final_logit_softcapping") is not None
    return replace(
        decoder.with_attention(head_norms=norms),
        modules=modules,
        norm_offset=norm_offset,
        table_scale=decoder.hidden_size**0.5,
        logit_cap=number(config, "final_logit_softcapping") if is_capped else None,
    )


def read(config: Json) -> Decoder:
    config = DEFAULTS | _OWN_DEFAULTS | text_config(config)
    decoder = read_plain(config, norm_offset=1)
    by_kind, head_dim = section(config, "rope_parameters"), count(config, "head_dim")
    local = {"rope_theta": config.get("rope_local_base_freq", 1e4)} | section(by_kind, SLIDING)
    whole = {"rope_theta": config.get("rope_theta", 1e6)} | section(by_kind, FULL) | section(config, "rope_scaling")
    scale = number(config, "query_pre_attn_scalar", 256) ** -0.5
    decoder = decoder.with_attention(score_scale=scale, rope=read_rope(config, whole, head_dim))
    sliding = [layer for layer, kind in enumerate(read_layer_kinds(config)) if kind == SLIDING]
    window = count(config, "sliding_window", 4096)
    return decoder.with_attention(sliding, window=window, rope=read_rope(config, local, head_dim))


FAMILY = Family(("Gemma3ForCausalLM", "gemma3_text", "Gemma3ForConditionalGeneration", "gemma3"), read)
