"""Mixtral: Mistral with a mixture of experts for each feed-forward."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import mistral
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.experts import read_experts, without_experts
from ferrule.families.protocol import Family

_DEFAULTS = {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "sliding_window": None}


def read(config: Json) -> Decoder:
    return mistral.read(_DEFAULTS | without_experts(config)).with_feed_forward(read_experts(config))


FAMILY = Family(("MixtralForCausalLM", "mixtral"), read)
