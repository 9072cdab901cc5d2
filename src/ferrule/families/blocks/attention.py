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
    offset: float = 0  # is added to their weights


class QueryScales(NamedTuple):
    span: int
    factors: tuple[float, ...]  # one for each span of positions


@dataclass(frozen=True, kw_only=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    qkv_modules: tuple[str, str, str] | tuple[str]  # or one that holds all three
    output_module: str
    rope: Rope | None  # None if nothing marks positions
    window: int = 0  # 0 sees everything
    qkv_bias: bool = False
    output_bias: bool = False
    head_norms: HeadNorms | None = None
    value_norm: bool = False  # beside the head norms, and without weights
    values_are_keys: bool = False  # up to their norms, so that no module makes them
    query_scales: QueryScales | None = None
    score_scale: float | None = None
    kv_layer: int | None = None  # an earlier layer whose keys and values it reads, having none of its own

    @property
    def state(self) -> LayerState:
        return PagedKv(self.kv_heads, self.head_dim, self.window) if self.kv_layer is None else None

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        """Stores the layer's keys and values, if it has its own, and returns its queries."""
        q_width, kv_width = self.heads * self.head_dim, self.kv_heads * self.head_dim
        qkv = ops.buffer("qkv", q_width + 2 * kv_width)
        queries, keys = qkv.part(0, q_width), qkv.part(q_width, kv_width)
        values = qkv.part(q_width + kv_width, kv_width)
        has_kv = self.kv_layer is None
        widths = [q_width, kv_width, kv_width][: 3 - self.values_are_keys if has_kv else 1]
        named = zip(self.qkv_modules, widths if len(self.qkv_modules) > 1 else [sum(widths)], strict=False)
        modules = {prefix + module: width for module, width in named}
        ops.linear(source, modules, qkv.part(0, sum(widths)), bias=self.qkv_bias)
        if norms := self.head_norms:
            ops.rms_norm(queries, prefix + norms.query_module, self.head_dim, norms.epsilon, queries, norms.offset)
            if has_kv and self.value_norm:
                ops.rms_norm(keys if self.values_are_keys else values, None, self.head_dim, norms.epsilon, values)
            if has_kv:
                ops.rms_norm(keys, prefix + norms.key_module, self.head_dim, norms.epsilon, keys, norms.offset)
        if angles is not None:
            ops.rotate(qkv.part(0, sum(widths[:2])), angles, self.head_dim)
        if self.query_scales:
            ops.scale_by_position(queries, *self.query_scales)
        if has_kv:
            ops.store_kv(keys, values, layer)
        return queries

    def add(self, ops: Recorder[C], prefix: str, layer: int, queries: C, residual: Residual[C]) -> None:
        attended = ops.buffer("attended", queries.width)
        ops.attend(queries, layer if self.kv_layer is None else self.kv_layer, self.window, attended, self.score_scale)
        residual.add_linear(ops, attended, prefix + self.output_module, bias=self.output_bias)
