"""Phi-3 and Phi-4, whose fused matrices the converter leaves as they are."""

from __future__ import annotations

from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation

_FUSED = {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}


def read(contents: Contents) -> Translation:
    config, keys = decoder.read_config(contents, "Phi3ForCausalLM", "phi3"), contents.keys
    config["original_max_position_embeddings"] = decoder.trained_length(contents)
    config["sliding_window"] = keys.count("attention.sliding_window", 0, least=0) or None
    return decoder.translation(contents, config, _FUSED)


READERS = {"phi3": read}
