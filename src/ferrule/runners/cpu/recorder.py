"""Turns the operations that a family records into a native program, with their weights packed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ferrule._native import Columns, Matrix, Program
from ferrule.core.types import Floats
from ferrule.families.protocol import Activation, ExpertModules, LongFrequencies, Memory, Unimplemented
from ferrule.runners.cpu.lora import AdapterSites
from ferrule.runners.cpu.weights import Weights, float_matrix

_POSITIONS, _TOKEN_TYPES = range(2)  # the order of a step's lookups


class CpuRecorder:
    """A `families.protocol.Recorder`."""

    final_state: Columns
    head_matrix: Matrix
    logit_cap: float | None
    long_after: int | None = None  # past this many tokens, the first lookup of a sequence's rows must be 1
    embedding_tables = 0

    def __init__(self, program: Program, weights: Weights, sites: AdapterSites | None, vocabulary_size: int) -> None:
        self._program, self._weights, self._sites = program, weights, sites
        self._vocabulary_size = vocabulary_size
        self._buffers: dict[tuple[str, int], Columns] = {}
        self._tables: dict[str, Matrix] = {}
        # These read no weights, so the program takes them as they are.
        self.scale, self.scale_by_position, self.add = program.scale, program.scale_by_position, program.add
        self.gelu, self.relu, self.tanh = program.gelu, program.relu, program.tanh
        self.rotate, self.unzip = program.rotate, program.unzip
        self.store_kv, self.attend = program.store_kv, program.attend
        self.keep_output_rows = program.keep_output_rows

    def buffer(self, name: str, width: int) -> Columns:
        if (name, width) not in self._buffers:
            self._buffers[name, width] = self._program.buffer(width)
        return self._buffers[name, width]

    def embed(self, module: str, out: Columns, scale: float = 1) -> None:
        self._program.embed(self._table(module, out.width), out, scale)
        self.embedding_tables += 1

    def scalar(self, tensor: str) -> float:
        return float(self._weights.floats(tensor, 1)[0])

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

    def add_experts(
        self,
        source: Columns,
        router: str,
        experts: Sequence[ExpertModules],
        out: Columns,
        *,
        width: int,
        per_row: int,
        renormalize: bool,
        scale: float,
    ) -> None:
        # The router is not rounded: it is small, and a near tie decides which experts run.
        routing = float_matrix(
            self._program.processor, self._weights.floats(f"{router}.weight", len(experts), source.width)
        )
        scores = self.buffer("expert_scores", len(experts))
        self._program.matmul(source, routing, None, scores)
        gate_up, down = [], []
        for expert in experts:
            both = self._weights.matrices({f"{expert.gate}.weight": width, f"{expert.up}.weight": width}, source.width)
            if len(both) > 1:
                raise Unimplemented(f"The CPU runner needs {expert.gate} and {expert.up} to be stored as one type")
            gate_up += both
            down.append(self._weights.matrix(f"{expert.down}.weight", out.width, width))
        self._program.add_experts(source, scores, tuple(gate_up), tuple(down), out, per_row, renormalize, scale)

    def gate(self, activation: Activation, gate: Columns, up: Columns, out: Columns) -> None:
        program = self._program
        gates = {
            "silu": program.swiglu,
            "gelu_tanh": program.geglu,
            "sigmoid": program.sigmoid_gate,
            "identity": program.linear_gate,
        }
        gates[activation](gate, up, out)

    def convolve(self, columns: Columns, module: str, layer: int, taps: int, *, bias: bool, silu: bool) -> None:
        width = columns.width
        biases = self._weights.floats(f"{module}.bias", width) if bias else np.zeros(width, np.float32)
        self._program.convolve(
            columns, layer, self._weights.floats(f"{module}.weight", width, 1, taps).ravel(), biases, silu
        )

    def recur(self, memory: Memory[Columns], layer: int, out: Columns) -> None:
        heads = memory.steps.width
        rates = np.exp(self._weights.floats(memory.log_rate_tensor, heads))
        step_bias = self._weights.floats(memory.step_bias_tensor, heads)
        skip = self._weights.floats(memory.skip_tensor, heads) if memory.skip_tensor else np.zeros(heads, np.float32)
        columns = (memory.queries, memory.keys, memory.values, memory.steps, memory.strengths)
        self._program.recur(*columns, layer, rates, step_bias, skip, *memory.step_limits, out)

    def angles(
        self, frequencies: Floats, out: Columns, long: LongFrequencies | None = None, axes: Sequence[int] = ()
    ) -> None:
        if long:
            self.long_after, frequencies = long.after, np.concatenate([frequencies, long.frequencies])
        self._program.angles(frequencies, out, axes)

    def rms_norm(
        self, source: Columns, module: str | None, width: int, epsilon: float, out: Columns, offset: float = 0
    ) -> None:
        weight = self._weights.floats(f"{module}.weight", width) + offset if module else np.ones(width, np.float32)
        self._program.rms_norm(source, weight, epsilon, out)

    def group_norm(self, columns: Columns, module: str, groups: int, epsilon: float) -> None:
        for group, weight in enumerate(np.split(self._weights.floats(f"{module}.weight", columns.width), groups)):
            own = columns.part(group * len(weight), len(weight))
            self._program.rms_norm(own, weight, epsilon, own)

    def layer_norm(self, source: Columns, module: str, epsilon: float, out: Columns, bias: bool = True) -> None:
        weight = self._weights.floats(f"{module}.weight", source.width)
        offset = self._weights.floats(f"{module}.bias", source.width) if bias else np.zeros_like(weight)
        self._program.layer_norm(source, weight, offset, epsilon, out)

    def head(
        self, source: Columns, module: str, tied_to: str | None, cap: float | None, unread: tuple[str, ...]
    ) -> None:
        if tied_to and f"{module}.weight" not in self._weights.inventory:
            module = tied_to
        self.final_state, self.head_matrix, self.logit_cap = source, self._table(module, source.width), cap
        self._weights.inventory.require_all_used(unread)

    def _table(self, module: str, width: int) -> Matrix:
        """A matrix with a row for each token. A tied head finds the embeddings here."""
        if module not in self._tables:
            self._tables[module] = self._weights.matrix(f"{module}.weight", self._vocabulary_size, width)
        return self._tables[module]
