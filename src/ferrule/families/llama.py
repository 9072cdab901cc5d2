"""Llama, and the sizes and weight names that its relatives take from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families.blocks.attention import Attention
from ferrule.families.blocks.config import count, layer_types, number, require_neutral, unimplemented
from ferrule.families.blocks.decoder import Decoder, DecoderModules, Layer
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.rope import Rope, read_rope, rope_settings
from ferrule.families.protocol import Family

_MODULES = DecoderModules(
    embeddings="model.embed_tokens",
    layers="model.layers",
    attention_norm="input_layernorm",
    feed_forward_norm="post_attention_layernorm",
    final_norm="model.norm",
    head="lm_head",
    unread=("rotary_emb.inv_freq",),
)


def read_heads(config: Json) -> tuple[int, int]:
    """How many KV heads there are, and the size of a head."""
    hidden_size, heads = count(config, "hidden_size"), count(config, "num_attention_heads")
    kv_heads = count(config, "num_key_value_heads", heads)
    head_dim = count(config, "head_dim", hidden_size // heads)
    if heads % kv_heads:
        raise unimplemented("num_key_value_heads", kv_heads)
    if head_dim % 2:
        raise unimplemented("head_dim", head_dim)
    return kv_heads, head_dim


def read_feed_forward(config: Json) -> FeedForward:
    return FeedForward(
        width=count(config, "intermediate_size"),
        gate_up_modules=("mlp.gate_proj", "mlp.up_proj"),
        down_module="mlp.down_proj",
    )


def read_plain(config: Json, rope: Callable[[int], Rope | None] | None = None) -> Decoder:
    """With no biases and no windows, since each relative states those in its own way.

    One that has its own way with positions too gives `rope`, which makes them for a size of head.
    """
    require_neutral(config)
    kv_heads, head_dim = read_heads(config)
    attention = Attention(
        heads=count(config, "num_attention_heads"),
        kv_heads=kv_heads,
        head_dim=head_dim,
        qkv_modules=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        output_module="self_attn.o_proj",
        rope=rope(head_dim) if rope else read_rope(config, rope_settings(config), head_dim),
    )
    return Decoder(
        vocabulary_size=count(config, "vocab_size"),
        context_length=count(config, "max_position_embeddings", 2048),
        hidden_size=count(config, "hidden_size"),
        modules=_MODULES,
        layers=(Layer(attention, read_feed_forward(config)),) * count(config, "num_hidden_layers"),
        epsilon=number(config, "rms_norm_eps", 1e-6),
        tied=bool(config.get("tie_word_embeddings")),
    )


def with_attention_bias(decoder: Decoder, config: Json) -> Decoder:
    bias = bool(config.get("attention_bias"))
    return decoder.with_attention(qkv_bias=bias, output_bias=bias)


def with_biases(decoder: Decoder, config: Json) -> Decoder:
    feed_forward = replace(read_feed_forward(config), bias=bool(config.get("mlp_bias")))
    return with_attention_bias(decoder, config).with_feed_forward(feed_forward)


def read(config: Json) -> Decoder:
    decoder = with_biases(read_plain(config), config)
    layer_types(config)
    if config.get("sliding_window"):
        raise unimplemented("sliding_window", config["sliding_window"])
    return decoder


FAMILY = Family(("LlamaForCausalLM", "llama"), read)
