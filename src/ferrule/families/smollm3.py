"""SmolLM3: Llama, but that every fourth layer does without rotary positions."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import count, layer_types, sliding_windows, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import Family

_DEFAULTS = {"rope_theta": 2e6, "tie_word_embeddings": True, "sliding_window": None}


def read(config: Json) -> Decoder:
    config = _DEFAULTS | config
    decoder = llama.with_biases(llama.read_plain(config), config)
    rotates = _rotating_layers(config, len(decoder.layers))
    if layer_types(config) is None:
        slides = [config.get("use_sliding_window") and not each for each in rotates]
        config["layer_types"] = ["sliding_attention" if each else "full_attention" for each in slides]
    decoder = decoder.with_windows(sliding_windows(config, first_layer=0))
    return decoder.with_attention([layer for layer, each in enumerate(rotates) if not each], rope=None)


def _rotating_layers(config: Json, layers: int) -> list[bool]:
    listed = config.get("no_rope_layers")  # despite its name, 1 marks a layer that has them
    if listed is None:
        return [(layer + 1) % count(config, "no_rope_layer_interval", 4) != 0 for layer in range(layers)]
    if not isinstance(listed, list) or len(listed) < layers:
        raise unimplemented("no_rope_layers", listed)
    return [bool(each) for each in listed[:layers]]


FAMILY = Family(("SmolLM3ForCausalLM", "smollm3"), read)
