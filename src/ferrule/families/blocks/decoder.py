"""A stack of like layers: a norm and attention, then a norm and a feed-forward, each added to the residual stream."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.core.types import Floats
from ferrule.families.blocks.attention import Attention
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.protocol import C, LayerState, PagedKv, Recorder


@dataclass(frozen=True, kw_only=True)
class DecoderModules:
    embeddings: str
    layers: str  # with a layer's number, this goes before the next two names and those in the blocks
    attention_norm: str
    feed_forward_norm: str
    final_norm: str
    head: str
    unread: tuple[str, ...] = ()  # how the tensors end that a checkpoint may hold and nothing needs


@dataclass(frozen=True, kw_only=True)
class Decoder:
    vocabulary_size: int
    context_length: int
    hidden_size: int
    modules: DecoderModules
    attention: Attention
    feed_forward: FeedForward
    windows: tuple[int, ...]  # one for each layer; 0 sees everything
    frequencies: Floats | None  # None if nothing marks positions
    epsilon: float
    tied: bool
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1

    @property
    def layer_states(self) -> list[LayerState]:
        return [PagedKv(self.attention.kv_heads, self.attention.head_dim, window) for window in self.windows]

    def record(self, ops: Recorder[C]) -> None:
        modules = self.modules
        stream, normed = ops.buffer("stream", self.hidden_size), ops.buffer("normed", self.hidden_size)

        def normalize(module: str) -> C:
            ops.rms_norm(stream, module, self.hidden_size, self.epsilon, normed)
            return normed

        ops.embed(modules.embeddings, stream)
        if self.embedding_scale != 1:
            ops.scale(stream, self.embedding_scale)
        angles = None
        if self.frequencies is not None:
            angles = ops.buffer("angles", self.attention.head_dim)
            ops.angles(self.frequencies, angles)
        for layer, window in enumerate(self.windows):
            prefix = f"{modules.layers}.{layer}."
            queries = self.attention.project(ops, prefix, layer, normalize(prefix + modules.attention_norm), angles)
            if layer == len(self.windows) - 1:
                ops.keep_output_rows([stream, queries])  # the other rows were needed for their KV alone
            self.attention.add(ops, prefix, layer, window, queries, stream, self.residual_scale)
            self.feed_forward.add(
                ops, prefix, normalize(prefix + modules.feed_forward_norm), stream, self.residual_scale
            )
        final = normalize(modules.final_norm)
        if self.logit_scale != 1:
            ops.scale(final, self.logit_scale)  # the head is linear, and its input is far narrower than its output
        ops.head(final, modules.embeddings if self.tied else modules.head, modules.unread)
