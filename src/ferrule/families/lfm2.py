"""LFM2: short convolutions in most layers, and Qwen3's attention in the others."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.attention import HeadNorms
from ferrule.families.blocks.config import count, layer_types, number, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.recurrent import ShortConvolution, read_taps
from ferrule.families.protocol import Family

_DEFAULTS = {"rope_theta": 1e6, "max_position_embeddings": 128000, "num_key_value_heads": 8}


def read(config: Json) -> Decoder:
    width, epsilon = _feed_forward_width(config), number(config, "norm_eps", 1e-5)
    tied = config.get("tie_embedding", config.get("tie_word_embeddings", True))
    renamed = {"intermediate_size": width, "rms_norm_eps": epsilon, "tie_word_embeddings": tied}
    decoder = llama.read_plain(_DEFAULTS | config | renamed)
    norms = HeadNorms("self_attn.q_layernorm", "self_attn.k_layernorm", epsilon)
    decoder = decoder.with_attention(head_norms=norms, output_module="self_attn.out_proj")
    taps, bias = read_taps(config, "conv_L_cache", 3), bool(config.get("conv_bias"))
    convolution = ShortConvolution(module="conv", width=decoder.hidden_size, taps=taps, bias=bias)
    feed_forward = FeedForward(
        width=width, gate_up_modules=("feed_forward.w1", "feed_forward.w3"), down_module="feed_forward.w2"
    )
    modules = replace(
        decoder.modules, attention_norm="operator_norm", feed_forward_norm="ffn_norm", final_norm="model.embedding_norm"
    )
    decoder = decoder.with_mixer(convolution, _convolution_layers(config)).with_feed_forward(feed_forward)
    return replace(decoder, modules=modules)


def _convolution_layers(config: Json) -> list[int]:
    if kinds := layer_types(config, ("conv", "full_attention")):
        return [layer for layer, kind in enumerate(kinds) if kind == "conv"]
    if (attending := config.get("full_attn_idxs")) is None:
        return []
    if not isinstance(attending, list):
        raise unimplemented("full_attn_idxs", attending)
    return [layer for layer in range(count(config, "num_hidden_layers")) if layer not in attending]


def _feed_forward_width(config: Json) -> int:
    width = count(config, "block_ff_dim" if "block_ff_dim" in config else "intermediate_size")
    if not config.get("block_auto_adjust_ff_dim", True):
        return width
    width = 2 * width // 3
    if config.get("block_ffn_dim_multiplier", 1) is None:
        return width
    unit = count(config, "block_multiple_of", 256)
    return -(-int(number(config, "block_ffn_dim_multiplier", 1) * width) // unit) * unit


FAMILY = Family(("Lfm2ForCausalLM", "lfm2"), read)
