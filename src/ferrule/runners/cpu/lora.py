"""Where a program lets LoRA adapters in, and their weights in the kernels' layout."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ferrule import _native
from ferrule.model.abilities import LowRank
from ferrule.runners.cpu.weights import float_matrix


class AdapterSites:
    def __init__(self, program: _native.Program, kernel: str) -> None:
        self.shapes: dict[str, tuple[int, int]] = {}
        self._program = program
        self._packer = _native.Processor(kernel, 1)  # its own, or each matrix would wait for a step
        self._places: dict[str, tuple[int, int, float]] = {}

    def mark(self, source: _native.Columns, outputs: Mapping[str, int], out: _native.Columns, scale: float) -> None:
        """Follows a matmul of the named layers, stacked. What scales their output scales an update too."""
        site, offset = self._program.adapt(source, out), 0
        for name, width in outputs.items():
            self.shapes[name], self._places[name] = (width, source.width), (site, offset, scale)
            offset += width

    def prepare(self, updates: Mapping[str, LowRank]) -> _native.Adapter:
        adapter = _native.Adapter()
        for name, update in updates.items():
            site, offset, scale = self._places[name]
            down, up = (float_matrix(self._packer, each) for each in (update.down, update.up * np.float32(scale)))
            self._program.attach(adapter, site, down, up, offset)
        return adapter
