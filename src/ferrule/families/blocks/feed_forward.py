"""A feed-forward layer with a gate."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.families.blocks.residual import Residual
from ferrule.families.protocol import Activation, C, Recorder


@dataclass(frozen=True, kw_only=True)
class FeedForward:
    width: int
    gate_up_modules: tuple[str, str] | tuple[str]  # or one that holds both, the gate first
    down_module: str
    bias: bool = False
    activation: Activation = "silu"

    def add(self, ops: Recorder[C], prefix: str, source: C, residual: Residual[C]) -> None:
        both = ops.buffer("gate_up", 2 * self.width)
        gate, up = both.part(0, self.width), both.part(self.width, self.width)
        modules = {prefix + module: both.width // len(self.gate_up_modules) for module in self.gate_up_modules}
        ops.linear(source, modules, both, bias=self.bias)
        ops.gate(self.activation, gate, up, gate)
        residual.add_linear(ops, gate, prefix + self.down_module, bias=self.bias)
