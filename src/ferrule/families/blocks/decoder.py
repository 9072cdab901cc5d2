"""A stack of layers: a norm and a mixer of tokens, then a norm and a feed-forward, each added to the stream."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ferrule.families.blocks.attention import Attention
from ferrule.families.blocks.experts import Experts
from ferrule.families.blocks.feed_forward import FeedForward
from ferrule.families.blocks.residual import Norm, Residual
from ferrule.families.blocks.rope import Rope
from ferrule.families.protocol import C, LayerState, Recorder


@dataclass(frozen=True, kw_only=True)
class DecoderModules:
    embeddings: str
    layers: (
        str  # with a layer's number, this goes before the norms' names, but the final one's, and those in the blocks
    )
    attention_norm: str
    feed_forward_norm: str
    attention_output_norm: str | None = None
    feed_forward_output_norm: str | None = None
    final_norm: str
    head: str
    unread: tuple[str, ...] = ()  # how the tensors end that a checkpoint may hold and nothing needs


class Mixer(Protocol):
    """The block through which a token learns of those before it."""

    @property
    def rope(self) -> Rope | None: ...

    @property
    def state(self) -> LayerState: ...

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        """Brings its state up to date, and returns what `add` reads."""

    def add(self, ops: Recorder[C], prefix: str, layer: int, projected: C, residual: Residual[C], /) -> None: ...


@dataclass(frozen=True)
class Layer:
    mixer: Mixer
    feed_forward: FeedForward | Experts


@dataclass(frozen=True, kw_only=True)
class Decoder:
    vocabulary_size: int
    context_length: int
    hidden_size: int
    modules: DecoderModules
    layers: tuple[Layer, ...]
    epsilon: float
    norm_offset: float = 0  # is added to the weights of the stream's norms
    tied: bool
    table_scale: float = 1  # of the tokens' embeddings, and not of vectors that a caller gives in their place
    embedding_scale: float = 1  # of both
    residual_scale: float = 1
    logit_scale: float = 1
    logit_cap: float | None = None

    @property
    def layer_states(self) -> list[LayerState]:
        return [layer.mixer.state for layer in self.layers]

    def with_attention(self, among: Container[int] | None = None, /, **changes: Any) -> Decoder:
        """Changes some fields of the attention, in the layers of these numbers or in all."""
        layers = (
            replace(layer, mixer=replace(layer.mixer, **changes))
            if isinstance(layer.mixer, Attention) and (among is None or index in among)
            else layer
            for index, layer in enumerate(self.layers)
        )
        return replace(self, layers=tuple(layers))

    def with_windows(self, windows: Sequence[int]) -> Decoder:
        decoder = self
        for window in set(windows):
            decoder = decoder.with_attention(
                {index for index, own in enumerate(windows) if own == window}, window=window
            )
        return decoder

    def with_mixer(self, mixer: Mixer, among: Container[int] | None = None) -> Decoder:
        return self._with_blocks(among, mixer=mixer)

    def with_feed_forward(self, feed_forward: FeedForward | Experts, among: Container[int] | None = None) -> Decoder:
        return self._with_blocks(among, feed_forward=feed_forward)

    def _with_blocks(self, among: Container[int] | None, **blocks: Any) -> Decoder:
        layers = (
            replace(layer, **blocks) if among is None or index in among else layer
            for index, layer in enumerate(self.layers)
        )
        return replace(self, layers=tuple(layers))

    def record(self, ops: Recorder[C]) -> None:
        modules = self.modules
        stream, normed = ops.buffer("stream", self.hidden_size), ops.buffer("normed", self.hidden_size)

        def normalize(module: str) -> C:
            return Norm(module, self.epsilon, self.norm_offset).apply(ops, stream, normed)

        ops.embed(modules.embeddings, stream, self.table_scale)
        if self.embedding_scale != 1:
            ops.scale(stream, self.embedding_scale)
        ropes = dict.fromkeys(layer.mixer.rope for layer in self.layers)
        angles = {rope: rope.record(ops, f"angles.{index}") if rope else None for index, rope in enumerate(ropes)}
        kept = self.begin(ops, stream)
        last_with_state = max(index for index, state in enumerate(self.layer_states) if state)
        for index, layer in enumerate(self.layers):
            prefix, mixer = f"{modules.layers}.{index}.", layer.mixer
            projected = mixer.project(
                ops, prefix, index, normalize(prefix + modules.attention_norm), angles[mixer.rope]
            )
            if index == last_with_state:  # the other rows were needed for their state alone
                ops.keep_output_rows([stream, projected, *kept, *filter(None, angles.values())])
            mixer.add(ops, prefix, index, projected, self.residual(stream, prefix, modules.attention_output_norm))
            residual = self.residual(stream, prefix, modules.feed_forward_output_norm)
            layer.feed_forward.add(ops, prefix, normalize(prefix + modules.feed_forward_norm), residual)
            self.end_layer(ops, prefix, index, stream, kept)
        final = normalize(modules.final_norm)
        if self.logit_scale != 1:
            ops.scale(final, self.logit_scale)  # the head is linear, and its input is far narrower than its output
        ops.head(final, modules.head, modules.embeddings if self.tied else None, self.logit_cap, modules.unread)

    def residual(self, stream: C, prefix: str, norm: str | None) -> Residual[C]:
        return Residual(
            stream, self.residual_scale, Norm(prefix + norm, self.epsilon, self.norm_offset) if norm else None
        )

    def begin(self, ops: Recorder[C], stream: C) -> list[C]:
        """A family's own work on the embeddings. Returns what `end_layer` is to be given."""
        return []

    def end_layer(self, ops: Recorder[C], prefix: str, layer: int, stream: C, kept: list[C]) -> None:
        """A family's own work after each layer."""
