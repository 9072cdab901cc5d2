"""A model on one device: its operations, KV pages and adapters. It takes only plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ferrule.core.types import Floats
from ferrule.families.protocol import Architecture, EncoderArchitecture, PagedKv
from ferrule.model.abilities import LowRank
from ferrule.runners.gpu.adapter_pool import AdapterPool
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import Graphs
from ferrule.runners.gpu.linear import Linear
from ferrule.runners.gpu.pages import PagePool
from ferrule.runners.gpu.plan import Inputs, StepPlan
from ferrule.runners.gpu.recorder import GpuRecorder
from ferrule.runners.gpu.step import Pooled, Step, Updates
from ferrule.runners.gpu.weights import Weights
from ferrule.runners.protocol import sliding_layers
from ferrule.runners.sizing import CacheCosts

_PROGRAMS_PER_PROCESSOR, _MOST_BUSY_TILES = 4, 256


class Program:
    """Call its methods with the device in use."""

    def __init__(
        self,
        architecture: Architecture | EncoderArchitecture,
        weights: Weights,
        device: Device,
        kv_dtype: torch.dtype,
        context: int,
    ) -> None:
        self.device, self.dtype = device, weights.dtype
        self.recorded = GpuRecorder(weights, architecture.vocabulary_size)
        self._result = architecture.record(self.recorded) or self.recorded.final_state
        paged = {layer: kv for layer, kv in enumerate(architecture.layer_states) if isinstance(kv, PagedKv)}
        sliding = sliding_layers(architecture.layer_states, context)
        self.pages = PagePool({layer: kv for layer, kv in paged.items() if layer not in sliding}, device, kv_dtype)
        self.window_pages = PagePool(sliding, device, kv_dtype)
        window = max((kv.window for kv in sliding.values()), default=0)
        self.costs = CacheCosts(self.pages.page_bytes, window, self.window_pages.page_bytes if window else 0)
        fewest_heads = min(kv.heads for kv in paged.values())
        self.busy_tiles = min(_MOST_BUSY_TILES, max(2, _PROGRAMS_PER_PROCESSOR * device.processors // fewest_heads))
        self.cache: dict[int, Tensor] = {}
        self.graphs: Graphs | None = None
        self.has_replayed = False  # since this was last cleared
        self.pool: AdapterPool | None = None
        self._adapters: dict[int, Updates] = {}

    def reserve_pages(self, count: int, window_count: int | None = None) -> None:
        self.cache, self.graphs = {}, None
        self.pages.reserve(count)
        self.window_pages.reserve(window_count or count)
        self.cache = self.pages.tensors | self.window_pages.tensors

    def pool_adapters(self, width: int) -> int:
        """Returns the bytes that this takes."""
        linears = [each for each in self.recorded.operations if isinstance(each, Linear)]
        self.pool = AdapterPool(linears, width, self.device)
        return self.pool.size

    def capture(self, buckets: Sequence[int]) -> None:
        computes: dict[bool, Callable[[Inputs], Tensor]] = {False: self._compute}
        if self.pool:
            computes[True] = partial(self._compute, pooled=self.pool.pooled)
        self.graphs = Graphs(self.device, computes, buckets, self.busy_tiles)

    def run(self, plan: StepPlan) -> Tensor:
        """The final states of the wanted rows. The device may still be computing them."""
        upload = self.device.upload
        pooled = self.pool.pooled if plan.adapters and self.pool and self.pool.take(plan, self._adapters) else None
        apart = {} if pooled else plan.adapters
        if self.graphs and not apart and self.graphs.serves(plan):
            states, self.has_replayed = self.graphs.replay(plan), True
        else:
            states = self._compute(
                Inputs.of(upload(plan.numbers), plan.shape),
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

    def _compute(
        self,
        inputs: Inputs,
        adapters: Sequence[tuple[Updates, Tensor]] = (),
        stand_ins: tuple[Tensor, Tensor] | None = None,
        pooled: Pooled | None = None,
    ) -> Tensor:
        sliding = self.window_pages.tensors
        step = Step(inputs, self.device.kernels, self.cache, sliding, self.dtype, adapters, stand_ins, pooled)
        for operation in self.recorded.operations:
            operation(step)
        return step[self._result]
