"""Granite: Llama with four multipliers. It may have experts, a fused feed-forward, or no rotary positions."""

from __future__ import annotations

import math
from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import architecture_name, count, layer_types, number, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.experts import read_experts, without_experts
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.recurrent import Mamba2, read_taps
from ferrule.families.protocol import Family

_HYBRID_NAMES = ("GraniteMoeHybridForCausalLM", "granitemoehybrid")
_EXPERT_NAMES = ("GraniteMoeForCausalLM", "granitemoe", "GraniteMoeSharedForCausalLM", "granitemoeshared")
# Each kind of layer has an older and a newer name.
_ATTENTION_LAYERS = ("attention", "full_attention")
_MAMBA_LAYERS = ("mamba", "linear_attention")


def read(config: Json) -> Decoder:
    name = architecture_name(config)
    if name in _HYBRID_NAMES:
        decoder = _read_hybrid(config)
    elif name in _EXPERT_NAMES:
        decoder = _read_with_experts(config)
    else:
        decoder = llama.read(config)
    return replace(
        decoder.with_attention(score_scale=number(config, "attention_multiplier", 1)),
        embedding_scale=number(config, "embedding_multiplier", 1),
        residual_scale=number(config, "residual_multiplier", 1),
        logit_scale=1 / number(config, "logits_scaling", 1),
    )


def _read_with_experts(config: Json) -> Decoder:
    decoder = llama.with_attention_bias(llama.read_plain(without_experts(config)), config)
    shared = None
    if config.get("shared_intermediate_size"):
        shared = FeedForward(
            width=count(config, "shared_intermediate_size"),
            gate_up_modules=("shared_mlp.input_linear",),
            down_module="shared_mlp.output_linear",
        )
    if shared and not config.get("num_local_experts"):
        return decoder.with_feed_forward(shared)
    return decoder.with_feed_forward(replace(read_experts(config), shared=shared))


def _read_hybrid(config: Json) -> Decoder:
    kinds = layer_types(config, _ATTENTION_LAYERS + _MAMBA_LAYERS)
    positions = config.get("position_embedding_type")
    if positions not in ("rope", "nope", None):
        raise unimplemented("position_embedding_type", positions)
    decoder = _read_with_experts({"shared_intermediate_size": 1024} | config)
    # Without a list, every layer is Mamba.
    if mamba := [layer for layer in range(len(decoder.layers)) if kinds is None or kinds[layer] in _MAMBA_LAYERS]:
        decoder = decoder.with_mixer(_read_mamba(config, decoder), mamba)
    return decoder if positions == "rope" else decoder.with_attention(rope=None)


def _read_mamba(config: Json, decoder: Decoder) -> Mamba2:
    width = int(number(config, "mamba_expand", 2) * decoder.hidden_size)
    heads, groups = count(config, "mamba_n_heads", 128), count(config, "mamba_n_groups", 1)
    if width % heads or not width or heads % groups:
        raise unimplemented("mamba_n_heads", heads)
    return Mamba2(
        module="mamba",
        taps=read_taps(config, "mamba_d_conv", 4),
        heads=heads,
        key_heads=groups,
        key_dim=count(config, "mamba_d_state", 256),
        value_dim=width // heads,
        epsilon=decoder.epsilon,
        bias=bool(config.get("mamba_proj_bias")),
        convolution_bias=bool(config.get("mamba_conv_bias", True)),
        step_limits=_read_step_limits(config),
    )


def _read_step_limits(config: Json) -> tuple[float, float]:
    """JSON has no infinity, so Transformers writes {"__float__": "Infinity"}."""
    limits = config.get("time_step_limit") or (0, math.inf)
    try:
        least, most = (float(each["__float__"] if isinstance(each, dict) else each) for each in limits)
    except (KeyError, TypeError, ValueError):
        raise unimplemented("time_step_limit", limits) from None
    return least, most


FAMILY = Family(("GraniteForCausalLM", "granite", *_EXPERT_NAMES, *_HYBRID_NAMES), read)
