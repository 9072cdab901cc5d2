"""Granite: Llama with four multipliers. It may have experts, a fused feed-forward, or no rotary positions."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import architecture_name, count, layer_types, number, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.experts import read_experts, without_experts
from ferrule.families.blocks.feed_forward import FeedForward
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
    if kinds is None or any(kind in _MAMBA_LAYERS for kind in kinds):  # without a list, every layer is one
        # Not Unimplemented: the PyTorch runner keeps no recurrent state either.
        raise StartupError(
            "This Granite has Mamba layers (layer_types in config.json), which no runner implements; "
            "use one with attention only, such as ibm-granite/granite-4.0-350m."
        )
    positions = config.get("position_embedding_type")
    if positions not in ("rope", "nope", None):
        raise unimplemented("position_embedding_type", positions)
    decoder = _read_with_experts({"shared_intermediate_size": 1024} | config)
    return decoder if positions == "rope" else decoder.with_attention(rope=None)


FAMILY = Family(("GraniteForCausalLM", "granite", *_EXPERT_NAMES, *_HYBRID_NAMES), read)
