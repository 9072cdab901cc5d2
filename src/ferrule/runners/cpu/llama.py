"""Llama, Mistral, Qwen2 and Qwen3 as a list of native operations."""

from __future__ import annotations

import numpy as np

from ferrule._native import Columns, Matrix, Program
from ferrule.runners.cpu.llama_config import LlamaConfig
from ferrule.runners.cpu.lora import AdapterSites
from ferrule.runners.cpu.weights import Weights


def record(program: Program, config: LlamaConfig, weights: Weights, sites: AdapterSites) -> tuple[Columns, Matrix]:
    """Returns where the final hidden state lands, and the matrix that turns it into logits."""

    def project(source: Columns, outputs: dict[str, int], out: Columns, biased: bool, add: bool = False) -> None:
        matrix = weights.matrix({f"{name}.weight": rows for name, rows in outputs.items()}, source.width)
        biases = [weights.vector(f"{name}.bias", rows) for name, rows in outputs.items() if biased]
        program.matmul(source, matrix, np.concatenate(biases) if biased else None, out, add)
        sites.mark(source, outputs, out)

    def normalize(source: Columns, name: str, out: Columns, width: int = config.hidden) -> None:
        program.rms_norm(source, weights.vector(f"{name}.weight", width), config.epsilon, out)

    q_width, kv_width, inner = config.heads * config.head_dim, config.kv_heads * config.head_dim, config.intermediate
    stream, normed, attended = program.buffer(config.hidden), program.buffer(config.hidden), program.buffer(q_width)
    qkv, gate_up = program.buffer(q_width + 2 * kv_width), program.buffer(2 * inner)
    queries, keys, values = qkv.part(0, q_width), qkv.part(q_width, kv_width), qkv.part(q_width + kv_width, kv_width)
    gate, up, angles = gate_up.part(0, inner), gate_up.part(inner, inner), program.buffer(config.head_dim)

    embeddings = weights.matrix({"model.embed_tokens.weight": config.vocabulary_size}, config.hidden)
    program.embed(embeddings, stream)
    program.angles(config.frequencies, angles)
    for layer, window in enumerate(config.windows):
        block = f"model.layers.{layer}"
        attention, mlp = f"{block}.self_attn", f"{block}.mlp"
        normalize(stream, f"{block}.input_layernorm", normed)
        parts = {f"{attention}.q_proj": q_width, f"{attention}.k_proj": kv_width, f"{attention}.v_proj": kv_width}
        project(normed, parts, qkv, config.qkv_bias)
        if config.qk_norm:
            normalize(queries, f"{attention}.q_norm", queries, config.head_dim)
            normalize(keys, f"{attention}.k_norm", keys, config.head_dim)
        program.rotate(qkv.part(0, q_width + kv_width), angles)
        program.store_kv(keys, values, layer)
        if layer == len(config.windows) - 1:
            program.keep_output_rows([stream, queries])  # the other rows were needed for their KV alone
        program.attend(queries, layer, window, attended)
        project(attended, {f"{attention}.o_proj": config.hidden}, stream, config.output_bias, add=True)
        normalize(stream, f"{block}.post_attention_layernorm", normed)
        project(normed, {f"{mlp}.gate_proj": inner, f"{mlp}.up_proj": inner}, gate_up, config.mlp_bias)
        program.swiglu(gate, up, gate)
        project(gate, {f"{mlp}.down_proj": config.hidden}, stream, config.mlp_bias, add=True)
    normalize(stream, "model.norm", normed)

    head = embeddings if config.tied else weights.matrix({"lm_head.weight": config.vocabulary_size}, config.hidden)
    weights.require_all_used(ignorable=("rotary_emb.inv_freq", "lm_head.weight"))
    return normed, head
