"""Mixers that keep a state of one size, however many tokens they have read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from ferrule.core.types import Json
from ferrule.families.blocks.config import count, unimplemented
from ferrule.families.blocks.residual import Residual
from ferrule.families.protocol import MOST_TAPS, C, Memory, Recorder, Recurrent

_UNIT_EPSILON = 1e-6


def read_taps(config: Json, name: str, default: int) -> int:
    if (taps := count(config, name, default)) > MOST_TAPS:
        raise unimplemented(name, taps)
    return taps


@dataclass(frozen=True, kw_only=True)
class RecurrentMixer:
    rope: ClassVar[None] = None
    module: str  # with a dot, this goes before the names of its weights
    taps: int
    bias: bool = False  # of its projections
    output_module: str = "out_proj"

    def add(self, ops: Recorder[C], prefix: str, layer: int, mixed: C, residual: Residual[C]) -> None:
        residual.add_linear(ops, mixed, f"{prefix}{self.module}.{self.output_module}", bias=self.bias)


@dataclass(frozen=True, kw_only=True)
class ShortConvolution(RecurrentMixer):
    """A convolution between two gates."""

    width: int

    @property
    def state(self) -> Recurrent:
        return Recurrent(self.width, self.taps)

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        prefix, projected = f"{prefix}{self.module}.", ops.buffer("recurrent", 3 * self.width)
        gate_in, gate_out, mixed = _split(projected, *[self.width] * 3)
        ops.linear(source, {prefix + "in_proj": projected.width}, projected, bias=self.bias)
        ops.gate("identity", gate_in, mixed, mixed)
        ops.convolve(mixed, prefix + "conv", layer, self.taps, bias=self.bias, silu=False)
        ops.gate("identity", gate_out, mixed, mixed)
        return mixed


@dataclass(frozen=True, kw_only=True)
class _MemoryMixer(RecurrentMixer):
    """Convolves its queries, keys and values, and gives each head a memory of them."""

    heads: int
    key_heads: int
    key_dim: int
    value_dim: int
    epsilon: float

    @property
    def key_width(self) -> int:
        return self.key_heads * self.key_dim

    @property
    def value_width(self) -> int:
        return self.heads * self.value_dim

    @property
    def state(self) -> Recurrent:
        return Recurrent(2 * self.key_width + self.value_width, self.taps, self.heads, self.key_dim, self.value_dim)


@dataclass(frozen=True, kw_only=True)
class GatedDeltaNet(_MemoryMixer):
    # As in a GGUF file: the last matrix reads the first value head of every key head, then each second one, and so on.
    tiled_output: bool = False

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        prefix = f"{prefix}{self.module}."
        widths = {"qkv": self.state.channels, "z": self.value_width, "b": self.heads, "a": self.heads}
        projected, mixed = ops.buffer("recurrent", sum(widths.values())), ops.buffer("mixed", self.value_width)
        qkv, gate, strengths, steps = _split(projected, *widths.values())
        queries, keys, values = _split(qkv, self.key_width, self.key_width, self.value_width)
        ops.linear(source, {f"{prefix}in_proj_{name}": width for name, width in widths.items()}, projected, bias=False)
        ops.convolve(qkv, prefix + "conv1d", layer, self.taps, bias=False, silu=True)
        both = qkv.part(0, 2 * self.key_width)
        ops.rms_norm(both, None, self.key_dim, _UNIT_EPSILON / self.key_dim, both)
        ops.scale(keys, self.key_dim**-0.5)  # to a length of 1
        ops.scale(queries, 1 / self.key_dim)
        ops.recur(Memory(queries, keys, values, steps, strengths, prefix + "A_log", prefix + "dt_bias"), layer, mixed)
        ops.rms_norm(mixed, prefix + "norm", self.value_dim, self.epsilon, mixed)
        if not self.tiled_output:
            ops.gate("silu", gate, mixed, mixed)
            return mixed
        tiled, width = ops.buffer("tiled", self.value_width), self.value_dim
        for head in range(self.heads):
            key_head, place = divmod(head, self.heads // self.key_heads)
            out = tiled.part((place * self.key_heads + key_head) * width, width)
            ops.gate("silu", gate.part(head * width, width), mixed.part(head * width, width), out)
        return tiled


@dataclass(frozen=True, kw_only=True)
class Mamba2(_MemoryMixer):
    """Its x, B and C are the memory's values, keys and queries, and its groups are the key heads."""

    convolution_bias: bool
    step_limits: tuple[float, float]

    def project(self, ops: Recorder[C], prefix: str, layer: int, source: C, angles: C | None) -> C:
        prefix, widths = f"{prefix}{self.module}.", (self.value_width, self.state.channels, self.heads)
        projected, mixed = ops.buffer("recurrent", sum(widths)), ops.buffer("mixed", self.value_width)
        gate, convolved, steps = _split(projected, *widths)
        values, keys, queries = _split(convolved, self.value_width, self.key_width, self.key_width)
        ops.linear(source, {prefix + "in_proj": projected.width}, projected, bias=self.bias)
        ops.convolve(convolved, prefix + "conv1d", layer, self.taps, bias=self.convolution_bias, silu=True)
        tensors = (prefix + "A_log", prefix + "dt_bias", prefix + "D")
        ops.recur(Memory(queries, keys, values, steps, None, *tensors, self.step_limits), layer, mixed)
        ops.gate("silu", gate, mixed, mixed)
        ops.group_norm(mixed, prefix + "norm", self.key_heads, self.epsilon)
        return mixed


def _split(columns: C, *widths: int) -> list[C]:
    return [columns.part(sum(widths[:index]), width) for index, width in enumerate(widths)]
