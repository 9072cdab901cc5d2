"""Qwen2, Qwen3 and Qwen3 MoE."""

from __future__ import annotations

from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents, Translation


def read_qwen2(contents: Contents) -> Translation:
    return decoder.translation(contents, decoder.read_config(contents, "Qwen2ForCausalLM", "qwen2"))


def read_qwen3(contents: Contents) -> Translation:
    return decoder.translation(contents, decoder.read_config(contents, "Qwen3ForCausalLM", "qwen3"))


def read_qwen3_moe(contents: Contents) -> Translation:
    config = decoder.read_config(contents, "Qwen3MoeForCausalLM", "qwen3_moe")
    dense = [layer for layer in range(config["num_hidden_layers"]) if f"blk.{layer}.ffn_up.weight" in contents.tensors]
    # No key holds norm_topk_prob, which every published model sets.
    return decoder.translation(contents, config | {"mlp_only_layers": dense, "norm_topk_prob": True})


READERS = {"qwen2": read_qwen2, "qwen3": read_qwen3, "qwen3moe": read_qwen3_moe}
