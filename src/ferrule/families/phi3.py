"""Phi-3 and Phi-4: Llama with fused projections, LongRoPE, and positions that may turn only part of a head."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import sliding_windows
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.rope import read_rope, rope_kind, rope_settings
from ferrule.families.protocol import Family

_DEFAULTS = {"rms_norm_eps": 1e-5, "sliding_window": None, "original_max_position_embeddings": 4096}
_OLDER_NAMES = ("su", "yarn")  # of LongRoPE


def read(config: Json) -> Decoder:
    config = _DEFAULTS | config | {"layer_types": None}
    settings = rope_settings(config)
    if rope_kind(settings) in _OLDER_NAMES:
        settings["rope_type"] = "longrope"
    decoder = llama.read_plain(config, rope=lambda head_dim: read_rope(config, settings, head_dim, may_be_partial=True))
    feed_forward = replace(llama.read_feed_forward(config), gate_up_modules=("mlp.gate_up_proj",))
    decoder = decoder.with_attention(qkv_modules=("self_attn.qkv_proj",)).with_feed_forward(feed_forward)
    return decoder.with_windows(sliding_windows(config, first_layer=0))


FAMILY = Family(("Phi3ForCausalLM", "phi3"), read)
