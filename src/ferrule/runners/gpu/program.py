"""A model on one device: its operations, KV pages and adapters. It takes only plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ferrule.families.protocol import Architecture, PagedKv
from ferrule.model.abilities import LowRank
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import Graphs
from ferrule.runners.gpu.plan import Inputs, StepPlan
from ferrule.runners.gpu.recorder import GpuRecorder
from ferrule.runners.gpu.step import Step, Updates
from ferrule.runners.gpu.weights import Weights
from ferrule.runners.protocol import PAGE_SIZE


class Program:
    """Call its methods with the device in use."""

    def __init__(self, architecture: Architecture, weights: Weights, device: Device, kv_dtype: torch.dtype) -> None:
        self.device, self.dtype, self._kv_dtype = device, weights.dtype, kv_dtype
        self.recorded = GpuRecorder(weights, architecture.vocabulary_size)
        architecture.record(self.recorded)
        self._page_shapes = {
            layer: torch.Size((2, PAGE_SIZE, state.heads, state.head_dim))
            for layer, state in enumerate(architecture.layer_states)
            if isinstance(state, PagedKv)
        }
        self.page_bytes = sum(shape.numel() for shape in self._page_shapes.values()) * kv_dtype.itemsize
        self.cache: dict[int, Tensor] = {}
        self.graphs: Graphs | None = None
        self._adapters: dict[int, Updates] = {}

    def reserve_pages(self, count: int) -> None:
        """In place of those it had. Only rows of padding read a slot before it is written."""
        self.cache, self.graphs = {}, None
        for layer, shape in self._page_shapes.items():
            self.cache[layer] = torch.empty((count, *shape), dtype=self._kv_dtype, device=self.device.place)

    def capture(self, buckets: Sequence[int]) -> None:
        self.graphs = Graphs(self.device, self._compute, buckets)

    def run(self, plan: StepPlan) -> Tensor:
        """The final states of the wanted rows. The device may still be computing them."""
        upload = self.device.upload
        if self.graphs and self.graphs.serves(plan):
            states = self.graphs.replay(plan)
        else:
            states = self._compute(
                Inputs.of(upload(plan.numbers), plan.shape, self.device.processors),
                [(self._adapters[number], upload(rows)) for number, rows in plan.adapters.items()],
                (upload(plan.stand_ins[0]), upload(plan.stand_ins[1])) if plan.stand_ins else None,
            )
        return states.index_select(0, upload(plan.wanted))

    def logits(self, states: Tensor) -> Tensor:
        logits, cap = (states @ self.recorded.head_matrix.T).float(), self.recorded.logit_cap
        return logits.div_(cap).tanh_().mul_(cap) if cap else logits

    def add_adapter(self, number: int, updates: Mapping[str, LowRank]) -> None:
        place = self.device.place
        self._adapters[number] = {
            module: (torch.tensor(down).to(place, self.dtype), torch.tensor(up).to(place, self.dtype))
            for module, (down, up) in updates.items()
        }

    def drop_adapter(self, number: int) -> None:
        del self._adapters[number]

    def read_page(self, page: int) -> bytes:
        return (
            torch.cat([each[page].flatten() for each in self.cache.values()]).view(torch.uint8).cpu().numpy().tobytes()
        )

    def write_page(self, page: int, content: memoryview) -> None:
        values = torch.frombuffer(bytearray(content), dtype=self._kv_dtype).to(self.device.place)
        parts = values.split_with_sizes([shape.numel() for shape in self._page_shapes.values()])
        for each, part in zip(self.cache.values(), parts, strict=True):
            each[page].view(-1).copy_(part)

    def _compute(
        self,
        inputs: Inputs,
        adapters: Sequence[tuple[Updates, Tensor]] = (),
        stand_ins: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        step = Step(inputs, self.device.kernels, self.cache, self.dtype, adapters, stand_ins)
        for operation in self.recorded.operations:
            operation(step)
        return step[self.recorded.final_state]
