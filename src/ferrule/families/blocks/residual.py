"""The residual stream, as a block sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple

from ferrule.families.protocol import C, Recorder


class Norm(NamedTuple):
    module: str
    epsilon: float
    offset: float  # is added to its weights

    def apply(self, ops: Recorder[C], source: C, out: C) -> C:
        ops.rms_norm(source, self.module, source.width, self.epsilon, out, self.offset)
        return out


@dataclass(frozen=True)
class Residual(Generic[C]):
    stream: C
    scale: float = 1  # of whatever is added
    norm: Norm | None = None  # likewise

    def add_linear(self, ops: Recorder[C], source: C, module: str, *, bias: bool = False) -> None:
        """A block's last step."""
        modules = {module: self.stream.width}
        if self.norm is None:
            ops.linear(source, modules, self.stream, bias=bias, add=True, scale=self.scale)
            return
        result = ops.buffer("result", self.stream.width)
        ops.linear(source, modules, result, bias=bias)
        ops.add(self.norm.apply(ops, result, result), self.stream, self.scale)
