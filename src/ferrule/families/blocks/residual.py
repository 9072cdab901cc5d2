"""The residual stream, as a block sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

from ferrule.families.protocol import C, Recorder


@dataclass(frozen=True)
class Residual(Generic[C]):
    stream: C
    scale: float = 1  # of whatever is added

    def add_linear(self, ops: Recorder[C], source: C, module: str, *, bias: bool = False) -> None:
        """A block's last step."""
        ops.linear(source, {module: self.stream.width}, self.stream, bias=bias, add=True, scale=self.scale)
