"""A model on one device: its operations, KV pages and adapters. It takes only plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ferrule.core.types import Floats
from ferrule.families.protocol import Architecture, PagedKv
from ferrule.model.abilities import LowRank
from ferrule.runners.gpu.adapter_pool import AdapterPool
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import Graphs
from ferrule.runners.gpu.linear import Linear
from ferrule.runners.gpu.plan import Inputs, StepPlan
from ferrule.runners.gpu.recorder import GpuRecorder
from ferrule.runners.gpu.step import Pooled, Step, Updates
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
        self.pool: AdapterPool | None = None
        self._adapters: dict[int, Updates] = {}

    def reserve_pages(self, count: int) -> None:
        """In place of those it had. Only rows of padding read a slot before it is written."""
        self.cache, self.graphs = {}, None
        for layer, shape in self._page_shapes.items():
            self.cache[layer] = torch.empty((count, *shape), dtype=self._kv_dtype, device=self.device.place)

    def pool_adapters(self, width: int) -> int:
        """Returns the bytes that this takes."""
        linears = [each for each in self.recorded.operations if isinstance(each, Linear)]
        self.pool = AdapterPool(linears, width, self.device)
        return self.pool.size

    def capture(self, buckets: Sequence[int]) -> None:
        computes: dict[bool, Callable[[Inputs], Tensor]] = {False: self._compute}
        if self.pool:
            computes[True] = partial(self._compute, pooled=self.pool.pooled)
        self.graphs = Graphs(self.device, computes, buckets)

    def run(self, plan: StepPlan) -> Tensor:
        """The final states of the wanted rows. The device may still be computing them."""
        upload = self.device.upload
        pooled = self.pool.pooled if plan.adapters and self.pool and self.pool.take(plan, self._adapters) else None
        apart = {} if pooled else plan.adapters
        if self.graphs and not apart and self.graphs.serves(plan):
            states = self.graphs.replay(plan)
        else:
            states = self._compute(
                Inputs.of(upload(plan.numbers), plan.shape, self.device.processors),
                [(self._adapters[number], upload(rows)) for number, rows in apart.items()],
                (upload(plan.stand_ins[0]), upload(plan.stand_ins[1])) if plan.stand_ins else None,
                pooled,
            )
        return states.index_select(0, upload(plan.wanted))

    def logits(self, states: Tensor) -> Tensor:
        logits, cap = (states @ self.recorded.head_matrix.T).float(), self.recorded.logit_cap
        return logits.div_(cap).tanh_().mul_(cap) if cap else logits

    def add_adapter(self, number: int, updates: Mapping[str, LowRank]) -> None:
        def upload(values: Floats) -> Tensor:
            """Finite in float16 too, since in the pool other rows multiply it by 0."""
            return torch.tensor(values).to(self.device.place, self.dtype).nan_to_num_()

        self._adapters[number] = {module: (upload(down), upload(up)) for module, (down, up) in updates.items()}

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
        pooled: Pooled | None = None,
    ) -> Tensor:
        step = Step(inputs, self.device.kernels, self.cache, self.dtype, adapters, stand_ins, pooled)
        for operation in self.recorded.operations:
            operation(step)
        return step[self.recorded.final_state]
