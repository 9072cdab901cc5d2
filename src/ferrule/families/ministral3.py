"""Ministral 3: Mistral with YaRN, and with queries that grow past the length it was first trained on."""

from __future__ import annotations

import math

from ferrule.core.types import Json
from ferrule.families import llama, mistral
from ferrule.families.blocks.attention import QueryScales
from ferrule.families.blocks.config import count, number, sliding_windows, text_config, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.rope import read_rope, rope_settings
from ferrule.families.protocol import Family

_DEFAULTS = {"head_dim": 128, "rms_norm_eps": 1e-5, "sliding_window": None}


def read(config: Json) -> Decoder:
    config = text_config(config)
    if config.get("model_type") == "mistral":  # Mistral Small 3 has the same vision model around it
        return mistral.read(config)
    if config.get("model_type") not in ("ministral3", None):
        raise unimplemented("the text model's model_type", config["model_type"])
    config = _DEFAULTS | config | {"layer_types": None}
    settings = rope_settings(config)
    span = count(settings, "original_max_position_embeddings")
    growth = 0 if settings.get("llama_4_scaling_beta") == 0 else number(settings, "llama_4_scaling_beta")
    settings |= {"llama_4_scaling_beta": None, "max_position_embeddings": None}
    decoder = llama.read_plain(config, rope=lambda head_dim: read_rope(config, settings, head_dim))
    factors = tuple(1 + growth * math.log1p(spans) for spans in range(decoder.context_length // span + 1))
    decoder = decoder.with_attention(query_scales=QueryScales(span, factors))
    return decoder.with_windows(sliding_windows(config, first_layer=0))


FAMILY = Family(("Ministral3ForCausalLM", "ministral3", "Mistral3ForConditionalGeneration", "mistral3"), read)
