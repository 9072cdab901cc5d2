"""Mistral: Llama with a sliding window."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import sliding_windows
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import Family


def read(config: Json) -> Decoder:
    return llama.read_plain(config).with_windows(sliding_windows(config, first_layer=0))


FAMILY = Family(("MistralForCausalLM", "mistral"), read)
