"""A stack of layers: a norm and a mixer of tokens, then a norm and a feed-forward, each added to the stream."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrule.families.blocks.attention import Attention
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.residual import Residual
from ferrule.families.protocol import C, LayerState, Recorder


@dataclass(frozen=True, kw_only=True)
class DecoderModules:
    embeddings: str
    layers: str  # with a layer's number, this goes before the next two names and those in the blocks
    attention_norm: str
    feed_forward_norm: str
    final_norm: str
    head: str
    unread: tuple[str, ...] = ()  # how the tensors end that a checkpoint may hold and nothing needs


@dataclass(frozen=True)
class Layer:
    mixer: Attention
    feed_forward: FeedForward


@dataclass(frozen=True, kw_only=True)
class Decoder:
    vocabulary_size: int
    context_length: int
    hidden_size: int
    modules: DecoderModules
    layers: tuple[Layer, ...]
    epsilon: float
    tied: bool
    embedding_scale: float = 1
    residual_scale: float = 1
    logit_scale: float = 1

    @property
    def layer_states(self) -> list[LayerState]:
        return [layer.mixer.state for layer in self.layers]

    def with_attention(self, among: Container[int] | None = None, /, **changes: Any) -> Decoder:
        """Changes some fields of the attention, in the layers of these numbers or in all."""
        layers = (
            replace(layer, mixer=replace(layer.mixer, **changes)) if among is None or index in among else layer
            for index, layer in enumerate(self.layers)
        )
        return replace(self, layers=tuple(layers))

    def with_windows(self, windows: Sequence[int]) -> Decoder:
        pairs = zip(self.layers, windows, strict=True)
        layers = (replace(layer, mixer=replace(layer.mixer, window=window)) for layer, window in pairs)
        return replace(self, layers=tuple(layers))

    def with_feed_forward(self, feed_forward: FeedForward, among: Container[int] | None = None) -> Decoder:
        layers = (
            replace(layer, feed_forward=feed_forward) if among is None or index in among else layer
            for index, layer in enumerate(self.layers)
        )
        return replace(self, layers=tuple(layers))

    def record(self, ops: Recorder[C]) -> None:
        modules = self.modules
        stream, normed = ops.buffer("stream", self.hidden_size), ops.buffer("normed", self.hidden_size)
        residual = Residual(stream, self.residual_scale)

        def normalize(module: str) -> C:
            ops.rms_norm(stream, module, self.hidden_size, self.epsilon, normed)
            return normed

        ops.embed(modules.embeddings, stream)
        if self.embedding_scale != 1:
            ops.scale(stream, self.embedding_scale)
        ropes = dict.fromkeys(layer.mixer.rope for layer in self.layers)
        angles = {rope: rope and rope.record(ops, f"angles.{index}") for index, rope in enumerate(ropes)}
        for index, layer in enumerate(self.layers):
            prefix, mixer = f"{modules.layers}.{index}.", layer.mixer
            projected = mixer.project(
                ops, prefix, index, normalize(prefix + modules.attention_norm), angles[mixer.rope]
            )
            if index == len(self.layers) - 1:
                ops.keep_output_rows([stream, projected])  # the other rows were needed for their state alone
            mixer.add(ops, prefix, index, projected, residual)
            layer.feed_forward.add(ops, prefix, normalize(prefix + modules.feed_forward_norm), residual)
        final = normalize(modules.final_norm)
        if self.logit_scale != 1:
            ops.scale(final, self.logit_scale)  # the head is linear, and its input is far narrower than its output
        ops.head(final, modules.embeddings if self.tied else modules.head, modules.unread)
