"""Turns the operations that a family records into functions of a step, with their weights on the device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from ferrule.core.types import Floats
from ferrule.families.protocol import Activation, ExpertModules, LongFrequencies, Unimplemented
from ferrule.runners.gpu.linear import Experts, Linear
from ferrule.runners.gpu.step import Columns, Operation, Step
from ferrule.runners.gpu.twins import Sight
from ferrule.runners.gpu.weights import Weights


class GpuRecorder:
    """A `families.protocol.Recorder`, for models whose layers keep only keys and values."""

    final_state: Columns
    head_matrix: Tensor
    logit_cap: float | None
    long_after: int | None = None
    embedding_tables = 0

    def __init__(self, weights: Weights, vocabulary_size: int) -> None:
        self.operations: list[Operation] = []
        self.adaptable: dict[str, tuple[int, int]] = {}  # each module's outputs and inputs
        self._record = self.operations.append
        self._weights, self._vocabulary_size = weights, vocabulary_size
        self._tables: dict[str, Tensor] = {}

    def buffer(self, name: str, width: int) -> Columns:
        return Columns((name, width), 0, width)

    def embed(self, module: str, out: Columns, scale: float = 1) -> None:
        table = self._table(module, out.width)
        self.embedding_tables += 1

        def run(step: Step) -> None:
            torch.mul(table.index_select(0, step.inputs.tokens), scale, out=step[out])
            if step.stand_ins:
                rows, vectors = step.stand_ins
                step[out].index_copy_(0, rows, vectors.to(step.dtype))

        self._record(run)

    def scalar(self, tensor: str) -> float:
        return float(self._weights.floats(tensor, 1))

    def add_positions(self, module: str, count: int, out: Columns) -> None:
        table = self._weights.stacked({f"{module}.weight": count}, out.width)
        self._record(lambda step: step[out].add_(table.index_select(0, step.inputs.variants)))

    def add_token_types(self, module: str, count: int, out: Columns) -> None:
        table = self._weights.stacked({f"{module}.weight": count}, out.width)
        self._record(lambda step: step[out].add_(table.index_select(0, step.inputs.token_types)))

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
        matrix = self._weights.stacked({f"{name}.weight": width for name, width in modules.items()}, source.width)
        biases = self._weights.stacked({f"{name}.bias": width for name, width in modules.items()}) if bias else None
        offsets = accumulate(modules.values(), initial=0)
        parts = {name: out.part(offset, width) for (name, width), offset in zip(modules.items(), offsets, strict=False)}
        self.adaptable |= {name: (width, source.width) for name, width in modules.items()}
        self._record(Linear(source, out, parts, matrix.T, biases, add, scale))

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
        weights, count = self._weights, len(experts)
        routing = weights.floats(f"{router}.weight", count, source.width)
        gate_up = weights.stacked({f"{name}.weight": width for each in experts for name in each[:2]}, source.width)
        down = weights.stacked({f"{each.down}.weight": out.width for each in experts}, width)
        gate_up, down = (each.unflatten(0, (count, -1)) for each in (gate_up, down))
        self._record(Experts(source, out, routing, gate_up, down, per_row, renormalize, scale))

    def rms_norm(
        self, source: Columns, module: str | None, width: int, epsilon: float, out: Columns, offset: float = 0
    ) -> None:
        weight = self._weights.floats(f"{module}.weight", width) + offset if module else self._constant([1] * width)
        self._record(lambda step: step.kernels.rms_norm(step[out], step[source], weight, float(epsilon)))

    def layer_norm(self, source: Columns, module: str, epsilon: float, out: Columns, bias: bool = True) -> None:
        weight = self._weights.stacked({f"{module}.weight": out.width})
        offset = self._weights.stacked({f"{module}.bias": out.width}) if bias else None
        self._record(
            lambda step: step[out].copy_(functional.layer_norm(step[source], weight.shape, weight, offset, epsilon))
        )

    def gelu(self, columns: Columns) -> None:
        self._record(lambda step: step[columns].copy_(functional.gelu(step[columns])))

    def tanh(self, columns: Columns) -> None:
        self._record(lambda step: step[columns].tanh_())

    def scale(self, columns: Columns, factor: float) -> None:
        self._record(lambda step: step[columns].mul_(factor))

    def scale_by_position(self, columns: Columns, span: int, factors: Sequence[float]) -> None:
        table = self._constant(factors)[:, None]
        self._record(lambda step: step[columns].mul_(table.index_select(0, step.inputs.positions // span)))

    def add(self, source: Columns, out: Columns, scale: float) -> None:
        self._record(lambda step: step[out].add_(step[source], alpha=scale))

    def gate(self, activation: Activation, gate: Columns, up: Columns, out: Columns) -> None:
        self._record(lambda step: step.kernels.gate(step[out], step[gate], step[up], activation))

    def angles(
        self, frequencies: Floats, out: Columns, long: LongFrequencies | None = None, axes: Sequence[int] = ()
    ) -> None:
        if axes:
            self._lacks()
        table = torch.stack([self._constant(each) for each in (frequencies, long.frequencies if long else frequencies)])
        if long:
            self.long_after = long.after

        def run(step: Step) -> None:
            turns = step.inputs.positions[:, None] * (table.index_select(0, step.inputs.variants) if long else table[0])
            step[out].copy_(torch.cat([turns.cos(), turns.sin()], 1))

        self._record(run)

    def rotate(self, heads: Columns, angles: Columns, head_dim: int) -> None:
        self._record(lambda step: step.kernels.rotate(step[heads], step[angles], head_dim))

    def store_kv(self, keys: Columns, values: Columns, layer: int) -> None:
        def run(step: Step) -> None:
            slots = step.inputs.window_slots if layer in step.sliding else step.inputs.slots
            step.kernels.store_kv(step.cache[layer], step[keys], step[values], slots)

        self._record(run)

    def attend(
        self, queries: Columns, layer: int, window: int, out: Columns, scale: float | None, causal: bool = True
    ) -> None:
        """The plan says how far ahead each row sees."""
        sight = Sight(window, window - 1) if window and not causal else Sight(window)

        def run(step: Step) -> None:
            cache, own = step.cache[layer], sight._replace(slides=layer in step.sliding)
            factor = float(cache.shape[-1] ** -0.5 if scale is None else scale)
            for tiles in step.inputs.tiles:
                step.kernels.attend(step[out], step[queries], cache, tiles, factor, own)

        self._record(run)

    def keep_output_rows(self, live: Sequence[Columns]) -> None:
        """Every row goes on to the end, so that a graph has one shape."""

    def head(
        self, source: Columns, module: str, tied_to: str | None, cap: float | None, unread: tuple[str, ...]
    ) -> None:
        if tied_to and f"{module}.weight" not in self._weights.inventory:
            module = tied_to
        self.final_state, self.head_matrix, self.logit_cap = source, self._table(module, source.width), cap
        self._weights.inventory.require_all_used(unread)

    def _lacks(self, *arguments: object, **options: object) -> NoReturn:
        raise Unimplemented("The GPU runner lacks an operation of this family")

    group_norm = relu = unzip = convolve = recur = _lacks

    def _table(self, module: str, width: int) -> Tensor:
        if module not in self._tables:
            self._tables[module] = self._weights.stacked({f"{module}.weight": self._vocabulary_size}, width)
        return self._tables[module]

    def _constant(self, values: Sequence[float] | Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._weights.place)
