"""Qwen2: Llama with biases on queries, keys and values, and a sliding window in the later layers."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import llama
from ferrule.families.blocks.config import sliding_windows
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import Family


def read_windows(config: Json) -> tuple[int, ...]:
    if not config.get("use_sliding_window"):
        return sliding_windows(config, first_layer=None)
    first_layer = config.get("max_window_layers")
    return sliding_windows(config, 28 if first_layer is None else first_layer)


def read(config: Json) -> Decoder:
    return llama.read_plain(config).with_attention(qkv_bias=True).with_windows(read_windows(config))


FAMILY = Family(("Qwen2ForCausalLM", "qwen2"), read)
