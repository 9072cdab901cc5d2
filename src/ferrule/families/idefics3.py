"""Idefics 3 and SmolVLM: a Llama that reads an image's vectors as it reads text."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import require_neutral, text_config
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import Family


def read(config: Json) -> Decoder:
    text = text_config(config)
    require_neutral(text, {"model_type": ("llama",)})
    return llama.read(text)


FAMILY = Family(("Idefics3ForConditionalGeneration", "idefics3", "SmolVLMForConditionalGeneration", "smolvlm"), read)
