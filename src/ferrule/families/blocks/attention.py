"""Causal self-attention over paged keys and values, with grouped queries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ferrule.families.blocks.residual import Residual
from ferrule.families.blocks.rope import Rope
from ferrule.families.protocol import C, LayerState, PagedKv, Recorder


class HeadNorms(NamedTuple):
    """RMS norms of each query head and each key head."""

    query_module: str
    key_module: str
    epsilon: float


@dataclass(frozen=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    qkv_modules: tuple[str, str, str]
    output_module: str
    rope: Rope | None  # None if nothing marks positions
    window: int = 0  # 0 sees everything
    qkv_bias: bool = False
    output_bias: bool = False
    head_norms: HeadNorms | None = None
    score_scale: float | None = None

    @property
    def state(self) -> LayerState:
        return PagedKv(self.kv_heads, self.head_dim, self.window)

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        """Stores the layer's keys and values, and returns its queries."""
        q_width, kv_width = self.heads * self.head_dim, self.kv_heads * self.head_dim
        qkv = ops.buffer("qkv", q_width + 2 * kv_width)
        queries, keys, values = (
            qkv.part(0, q_width),
            qkv.part(q_width, kv_width),
            qkv.part(q_width + kv_width, kv_width),
        )
        widths = zip(self.qkv_modules, (q_width, kv_width, kv_width), strict=True)
        ops.linear(source, {prefix + module: width for module, width in widths}, qkv, bias=self.qkv_bias)
        if norms := self.head_norms:
            ops.rms_norm(queries, prefix + norms.query_module, self.head_dim, norms.epsilon, queries)
            ops.rms_norm(keys, prefix + norms.key_module, self.head_dim, norms.epsilon, keys)
        if angles is not None:
            ops.rotate(qkv.part(0, q_width + kv_width), angles)
        ops.store_kv(keys, values, layer)
        return queries

    def add(self, ops: Recorder[C], prefix: str, layer: int, queries: C, residual: Residual[C]) -> None:
        attended = ops.buffer("attended", queries.width)
        ops.attend(queries, layer, self.window, attended, self.score_scale)
        residual.add_linear(ops, attended, prefix + self.output_module, bias=self.output_bias)
