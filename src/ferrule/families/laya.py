"""Laya: ModernBERT, then the type of the question, a few plain layers, and a score for each token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.core.types import Json
from ferrule.families import modernbert
from ferrule.families.blocks.config import require_neutral
from ferrule.families.protocol import C, Family, LayerState, PagedKv, Recorder
from ferrule.model.labels import PoolingTask
from ferrule.model.laya import QUESTION_TYPES

_HEAD_DIM, _EPSILON = 64, 1e-5


@dataclass(frozen=True, kw_only=True)
class Laya:
    encoder: modernbert.ModernBert
    head_layers: int
    vocabulary_size: int
    context_length: int
    hidden_size: int
    task: PoolingTask = "token_classify"
    token_types: int = len(QUESTION_TYPES)

    @property
    def layer_states(self) -> list[LayerState]:
        heads = max(1, self.hidden_size // _HEAD_DIM)
        return [*self.encoder.layer_states, PagedKv(heads, self.hidden_size // heads)]

    def positions(self, tokens: Sequence[int]) -> Sequence[int]:
        return self.encoder.positions(tokens)

    def tensor_name(self, stored: str) -> str | None:
        is_unread = stored.startswith(("act_head.", "temperature"))
        return None if is_unread else stored.removeprefix("encoder.").replace("in_proj_", "in_proj.")

    def record(self, ops: Recorder[C]) -> C:
        stream = self.encoder.record(ops)
        ops.add_token_types("type_emb", self.token_types, stream)
        for layer in range(self.head_layers):
            self._record_layer(ops, f"head.layers.{layer}.", stream)
        dense, scores = ops.buffer("normed", self.hidden_size), ops.buffer("logits", 1)
        ops.layer_norm(stream, "scorer.0", _EPSILON, stream)
        ops.linear(stream, {"scorer.1": dense.width}, dense, bias=True)
        ops.gelu(dense)
        ops.linear(dense, {"scorer.3": 1}, scores, bias=True)
        return scores

    def _record_layer(self, ops: Recorder[C], prefix: str, stream: C) -> None:
        width = self.hidden_size
        normed, qkv, inner = ops.buffer("normed", width), ops.buffer("qkv", 3 * width), ops.buffer("inner", 4 * width)
        queries, keys, values = (qkv.part(index * width, width) for index in range(3))
        ops.layer_norm(stream, f"{prefix}norm1", _EPSILON, normed)
        ops.linear(normed, {f"{prefix}self_attn.in_proj": qkv.width}, qkv, bias=True)
        ops.store_kv(keys, values, 1)
        ops.attend(queries, 1, 0, normed, None, causal=False)
        ops.linear(normed, {f"{prefix}self_attn.out_proj": width}, stream, bias=True, add=True)
        ops.layer_norm(stream, f"{prefix}norm2", _EPSILON, normed)
        ops.linear(normed, {f"{prefix}linear1": inner.width}, inner, bias=True)
        ops.relu(inner)
        ops.linear(inner, {f"{prefix}linear2": width}, stream, bias=True, add=True)


def read(config: Json) -> Laya:
    require_neutral(config, {"model_type": ("modernbert",)})
    encoder = modernbert.read(config)
    return Laya(
        encoder=encoder,
        head_layers=config["laya"]["head_layers"],
        vocabulary_size=encoder.vocabulary_size,
        context_length=min(encoder.context_length, config["laya"]["max_len"]),
        hidden_size=encoder.hidden_size,
    )


FAMILY = Family(("Laya",), read)
