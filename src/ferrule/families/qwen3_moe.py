"""Qwen3 MoE: Qwen3 with a mixture of experts in some layers or all."""

from __future__ import annotations

from dataclasses import replace

from ferrule.core.types import Json
from ferrule.families import qwen3
from ferrule.families.blocks.config import count, unimplemented
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.blocks.experts import read_experts, without_experts
from ferrule.families.protocol import Family


def read(config: Json) -> Decoder:
    # Unlike Qwen3's, its heads divide the stream unless they are given a size, and a window is in every layer.
    head_dim = count(config, "head_dim", count(config, "hidden_size") // count(config, "num_attention_heads"))
    decoder = qwen3.read(without_experts(config) | {"head_dim": head_dim, "max_window_layers": 0, "layer_types": None})
    experts = replace(read_experts(config, "moe_intermediate_size"), renormalize=bool(config.get("norm_topk_prob")))
    step, dense = count(config, "decoder_sparse_step", 1), config.get("mlp_only_layers") or []
    if not isinstance(dense, list):
        raise unimplemented("mlp_only_layers", dense)
    sparse = [layer for layer in range(step - 1, len(decoder.layers), step) if layer not in dense]
    return decoder.with_feed_forward(experts, sparse)


FAMILY = Family(("Qwen3MoeForCausalLM", "qwen3_moe"), read)
