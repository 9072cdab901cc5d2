"""Granite: Llama with four multipliers. Its hybrid form fuses the feed-forward, and may do without rotary positions."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import architecture_name, count, layer_types, number, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.protocol import Family

_HYBRID_NAMES = ("GraniteMoeHybridForCausalLM", "granitemoehybrid")
# Each kind of layer has an older and a newer name.
_ATTENTION_LAYERS = ("attention", "full_attention")
_MAMBA_LAYERS = ("mamba", "linear_attention")


def read(config: Json) -> Decoder:
    decoder = _read_hybrid(config) if architecture_name(config) in _HYBRID_NAMES else llama.read(config)
    return replace(
        decoder.with_attention(score_scale=number(config, "attention_multiplier", 1)),
        embedding_scale=number(config, "embedding_multiplier", 1),
        residual_scale=number(config, "residual_multiplier", 1),
        logit_scale=1 / number(config, "logits_scaling", 1),
    )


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
    decoder = llama.with_attention_bias(llama.read_plain(config), config)
    feed_forward = FeedForward(
        width=count(config, "shared_intermediate_size", 1024),
        gate_up_modules=("shared_mlp.input_linear",),
        down_module="shared_mlp.output_linear",
    )
    decoder = decoder.with_feed_forward(feed_forward)
    return decoder if positions == "rope" else decoder.with_attention(rope=None)


FAMILY = Family(("GraniteForCausalLM", "granite", *_HYBRID_NAMES), read)
