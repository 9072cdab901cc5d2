"""A stack of like layers that reads a whole text: unmasked attention and a GELU feed-forward, each then normed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.families.protocol import C, LayerState, PagedKv, Recorder
from ferrule.model.labels import PoolingTask

_OLDER_NAMES = {"gamma": "weight", "beta": "bias"}


class ClassHead(NamedTuple):
    """A linear layer. That of a whole text comes after another, and tanh."""

    dense_module: str | None
    output_module: str
    classes: int


@dataclass(frozen=True, kw_only=True)
class Encoder:
    vocabulary_size: int
    hidden_size: int
    layers: int
    heads: int
    feed_forward_width: int
    position_count: int
    token_types: int
    epsilon: float
    prefix: str  # of the encoder's own tensors, in a checkpoint that also has a head
    unread: tuple[str, ...]  # how the tensors begin that a checkpoint may hold and nothing needs
    task: PoolingTask
    class_head: ClassHead | None
    padding_token: int | None = None  # if given, this is its position too, and the other tokens count on from there

    @property
    def context_length(self) -> int:
        return self.position_count - (0 if self.padding_token is None else self.padding_token + 1)

    @property
    def layer_states(self) -> list[LayerState]:
        return [PagedKv(self.heads, self.hidden_size // self.heads)]  # no step follows, so the layers take turns

    def positions(self, tokens: Sequence[int]) -> Sequence[int]:
        if self.padding_token is None:
            return range(len(tokens))
        following = iter(range(self.padding_token + 1, self.position_count))
        return [token if token == self.padding_token else next(following) for token in tokens]

    def tensor_name(self, stored: str) -> str | None:
        module, _, kind = stored.removeprefix(self.prefix).rpartition(".")
        name = f"{module}.{_OLDER_NAMES.get(kind, kind)}"
        return None if name.startswith(self.unread) else name

    def record(self, ops: Recorder[C]) -> C:
        stream = ops.buffer("stream", self.hidden_size)
        ops.embed("embeddings.word_embeddings", stream)
        ops.add_token_types("embeddings.token_type_embeddings", self.token_types, stream)
        ops.add_positions("embeddings.position_embeddings", self.position_count, stream)
        ops.layer_norm(stream, "embeddings.LayerNorm", self.epsilon, stream)
        for layer in range(self.layers):
            self._record_layer(ops, f"encoder.layer.{layer}.", stream, is_last=layer == self.layers - 1)
        if self.class_head is None:
            return stream
        if dense_module := self.class_head.dense_module:
            pooled = ops.buffer("pooled", self.hidden_size)
            ops.linear(stream, {dense_module: pooled.width}, pooled, bias=True)
            ops.tanh(pooled)
            stream = pooled
        logits = ops.buffer("logits", self.class_head.classes)
        ops.linear(stream, {self.class_head.output_module: logits.width}, logits, bias=True)
        return logits

    def _record_layer(self, ops: Recorder[C], prefix: str, stream: C, is_last: bool) -> None:
        width = self.hidden_size
        qkv, attended = ops.buffer("qkv", 3 * width), ops.buffer("attended", width)
        inner = ops.buffer("inner", self.feed_forward_width)
        queries, keys, values = (qkv.part(index * width, width) for index in range(3))

        def add_and_normalize(source: C, module: str) -> None:
            ops.linear(source, {f"{prefix}{module}.dense": width}, stream, bias=True, add=True)
            ops.layer_norm(stream, f"{prefix}{module}.LayerNorm", self.epsilon, stream)

        projections = {f"{prefix}attention.self.{name}": width for name in ("query", "key", "value")}
        ops.linear(stream, projections, qkv, bias=True)
        ops.store_kv(keys, values, 0)
        if is_last:
            ops.keep_output_rows([stream, queries])
        ops.attend(queries, 0, 0, attended, None, causal=False)
        add_and_normalize(attended, "attention.output")
        ops.linear(stream, {f"{prefix}intermediate.dense": inner.width}, inner, bias=True)
        ops.gelu(inner)
        add_and_normalize(inner, "output")
