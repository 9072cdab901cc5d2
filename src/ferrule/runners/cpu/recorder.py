"""Turns the operations that a family records into a native program, with their weights packed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ferrule._native import Columns, Matrix, Program
from ferrule.runners.cpu.lora import AdapterSites
from ferrule.runners.cpu.weights import Weights

_POSITIONS, _TOKEN_TYPES = range(2)  # the order of a step's lookups


class CpuRecorder:
    """A `families.protocol.Recorder`."""

    final_state: Columns
    head_matrix: Matrix

    def __init__(self, program: Program, weights: Weights, sites: AdapterSites | None, vocabulary_size: int) -> None:
        self._program, self._weights, self._sites = program, weights, sites
        self._vocabulary_size = vocabulary_size
        self._buffers: dict[tuple[str, int], Columns] = {}
        self._tables: dict[str, Matrix] = {}
        # These read no weights, so the program takes them as they are.
        self.scale, self.swiglu = program.scale, program.swiglu
        self.gelu, self.tanh = program.gelu, program.tanh
        self.angles, self.rotate = program.angles, program.rotate
        self.store_kv, self.attend = program.store_kv, program.attend
        self.keep_output_rows = program.keep_output_rows

    def buffer(self, name: str, width: int) -> Columns:
        if (name, width) not in self._buffers:
            self._buffers[name, width] = self._program.buffer(width)
        return self._buffers[name, width]

    def embed(self, module: str, out: Columns) -> None:
        self._program.embed(self._table(module, out.width), out)

    def add_positions(self, module: str, count: int, out: Columns) -> None:
        self._program.add_rows(self._weights.floats(f"{module}.weight", count, out.width), _POSITIONS, out)

    def add_token_types(self, module: str, count: int, out: Columns) -> None:
        self._program.add_rows(self._weights.floats(f"{module}.weight", count, out.width), _TOKEN_TYPES, out)

    def linear(
        self,
        source: Columns,
        modules: Mapping[str, int],
        out: Columns,
        *,
        bias: bool,
        add: bool = False,
        scale: float = 1,
    ) -> None:
        outputs = {f"{module}.weight": width for module, width in modules.items()}
        biases = [self._weights.floats(f"{module}.bias", width) for module, width in modules.items() if bias]
        start = 0
        for matrix in self._weights.matrices(outputs, source.width):
            own_bias = np.concatenate(biases)[start : start + matrix.outputs] if bias else None
            self._program.matmul(source, matrix, own_bias, out.part(start, matrix.outputs), add, scale)
            start += matrix.outputs
        if self._sites:
            self._sites.mark(source, modules, out, scale)

    def rms_norm(self, source: Columns, module: str, width: int, epsilon: float, out: Columns) -> None:
        self._program.rms_norm(source, self._weights.floats(f"{module}.weight", width), epsilon, out)

    def layer_norm(self, source: Columns, module: str, epsilon: float, out: Columns) -> None:
        weight, bias = (self._weights.floats(f"{module}.{kind}", source.width) for kind in ("weight", "bias"))
        self._program.layer_norm(source, weight, bias, epsilon, out)

    def head(self, source: Columns, module: str, unread: tuple[str, ...]) -> None:
        self.final_state, self.head_matrix = source, self._table(module, source.width)
        self._weights.require_all_used(unread)

    def _table(self, module: str, width: int) -> Matrix:
        """A matrix with a row for each token. A tied head finds the embeddings here."""
        if module not in self._tables:
            self._tables[module] = self._weights.matrix(f"{module}.weight", self._vocabulary_size, width)
        return self._tables[module]
