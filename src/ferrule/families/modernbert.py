"""ModernBERT: an encoder with rotary positions, norms before each block, a gated GELU, and windows in most layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.core.types import Json
from ferrule.families.bert import HEADS
from ferrule.families.blocks.config import (
    architecture_name,
    count,
    layer_types,
    number,
    require_neutral,
    section,
    unimplemented,
)
from ferrule.families.blocks.rope import Rope, read_rope
from ferrule.families.protocol import C, Family, LayerState, PagedKv, Recorder
from ferrule.model.labels import PoolingTask, pooling_task, read_labels

_NEUTRAL: dict[str, tuple[object, ...]] = {
    "hidden_activation": ("gelu",),
    "classifier_activation": ("gelu",),
    "norm_bias": (False,),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "is_causal": (False,),
    "rope_scaling": (),
    "quantization_config": (),
    "auto_map": (),
}


@dataclass(frozen=True, kw_only=True)
class ModernBert:
    vocabulary_size: int
    context_length: int
    hidden_size: int
    heads: int
    feed_forward_width: int
    epsilon: float
    windows: tuple[int, ...]  # for each layer; 0 sees everything
    global_rope: Rope
    local_rope: Rope
    task: PoolingTask
    classes: int
    has_head_bias: bool
    token_types: int = 1

    @property
    def layer_states(self) -> list[LayerState]:
        return [PagedKv(self.heads, self.hidden_size // self.heads)]  # no step follows, so the layers take turns

    def positions(self, tokens: Sequence[int]) -> Sequence[int]:
        return range(len(tokens))

    def tensor_name(self, stored: str) -> str | None:
        is_unread = self.task == "embed" and stored.startswith(("head.", "decoder."))
        return None if is_unread else stored.removeprefix("model.")

    def record(self, ops: Recorder[C]) -> C:
        stream = ops.buffer("stream", self.hidden_size)
        ops.embed("embeddings.tok_embeddings", stream)
        ops.layer_norm(stream, "embeddings.norm", self.epsilon, stream, bias=False)
        global_angles, local_angles = self.global_rope.record(ops, "global"), self.local_rope.record(ops, "local")
        for layer, window in enumerate(self.windows):
            self._attend(ops, layer, stream, local_angles if window else global_angles)
            self._feed_forward(ops, f"layers.{layer}.", stream)
        ops.layer_norm(stream, "final_norm", self.epsilon, stream, bias=False)
        if self.task == "embed":
            return stream
        dense, logits = ops.buffer("normed", self.hidden_size), ops.buffer("logits", self.classes)
        ops.linear(stream, {"head.dense": dense.width}, dense, bias=self.has_head_bias)
        ops.gelu(dense)
        ops.layer_norm(dense, "head.norm", self.epsilon, dense, bias=False)
        ops.linear(dense, {"classifier": logits.width}, logits, bias=True)
        return logits

    def _attend(self, ops: Recorder[C], layer: int, stream: C, angles: C) -> None:
        prefix, width = f"layers.{layer}.", self.hidden_size
        qkv, attended = ops.buffer("qkv", 3 * width), ops.buffer("attended", width)
        queries, keys, values = (qkv.part(index * width, width) for index in range(3))
        normed = stream  # the embeddings have just been normed
        if layer:
            normed = ops.buffer("normed", width)
            ops.layer_norm(stream, f"{prefix}attn_norm", self.epsilon, normed, bias=False)
        ops.linear(normed, {f"{prefix}attn.Wqkv": qkv.width}, qkv, bias=False)
        ops.rotate(qkv.part(0, 2 * width), angles, width // self.heads)
        ops.store_kv(keys, values, 0)
        if layer == len(self.windows) - 1:
            ops.keep_output_rows([stream, queries])
        ops.attend(queries, 0, self.windows[layer], attended, None, causal=False)
        ops.linear(attended, {f"{prefix}attn.Wo": width}, stream, bias=False, add=True)

    def _feed_forward(self, ops: Recorder[C], prefix: str, stream: C) -> None:
        width = self.feed_forward_width
        normed, inner = ops.buffer("normed", self.hidden_size), ops.buffer("inner", 2 * width)
        gate, up = inner.part(0, width), inner.part(width, width)
        ops.layer_norm(stream, f"{prefix}mlp_norm", self.epsilon, normed, bias=False)
        ops.linear(normed, {f"{prefix}mlp.Wi": inner.width}, inner, bias=False)
        ops.gelu(gate)
        ops.gate("identity", gate, up, gate)
        ops.linear(gate, {f"{prefix}mlp.Wo": self.hidden_size}, stream, bias=False, add=True)


def read(config: Json) -> ModernBert:
    require_neutral(config, _NEUTRAL)
    hidden_size, heads = count(config, "hidden_size"), count(config, "num_attention_heads")
    if hidden_size % heads:
        raise unimplemented("num_attention_heads", heads)
    task = pooling_task(architecture_name(config))
    if task == "classify":
        require_neutral(config, {"classifier_pooling": ("cls",)})

    def rope(layer_type: str, older_name: str, theta: float) -> Rope:
        own = section(section(config, "rope_parameters"), layer_type)
        return read_rope(config, {"rope_theta": config.get(older_name, theta)} | own, hidden_size // heads)

    period, window = count(config, "global_attn_every_n_layers", 3), count(config, "local_attention", 128) // 2 + 1
    kinds = layer_types(config) or [
        "sliding_attention" if layer % period else "full_attention"
        for layer in range(count(config, "num_hidden_layers"))
    ]
    return ModernBert(
        vocabulary_size=count(config, "vocab_size"),
        context_length=count(config, "max_position_embeddings", 8192),
        hidden_size=hidden_size,
        heads=heads,
        feed_forward_width=count(config, "intermediate_size"),
        epsilon=number(config, "norm_eps", 1e-5),
        windows=tuple(window if kind == "sliding_attention" else 0 for kind in kinds),
        global_rope=rope("full_attention", "global_rope_theta", 160_000),
        local_rope=rope("sliding_attention", "local_rope_theta", 10_000),
        task=task,
        classes=0 if task == "embed" else len(read_labels(config)),
        has_head_bias=bool(config.get("classifier_bias")),
    )


FAMILY = Family((*(f"ModernBert{head}" for head in HEADS), "modernbert"), read)
