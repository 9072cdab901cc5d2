"""Qwen3: Llama with a norm on each query head and key head, and Qwen2's windows."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.families import llama, qwen2
from ferrule.families.blocks.attention import HeadNorms
from ferrule.families.blocks.config import count
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import Family


def read(config: Json) -> Decoder:
    decoder = llama.with_attention_bias(llama.read_plain(config | {"head_dim": count(config, "head_dim", 128)}), config)
    norms = HeadNorms("self_attn.q_norm", "self_attn.k_norm", decoder.epsilon)
    return decoder.with_attention(head_norms=norms).with_windows(qwen2.read_windows(config))


FAMILY = Family(("Qwen3ForCausalLM", "qwen3"), read)
