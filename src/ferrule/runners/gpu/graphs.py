"""CUDA graphs. A small step would otherwise wait for Python to launch its hundreds of kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.plan import Inputs, Shape, StepPlan, plan_step
from ferrule.runners.protocol import Chunk

BUCKETS = (1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512)  # in rows, whichever sequences they belong to
_MOST_NUMBERS = 1 << 20  # of a plan; nearly all the room is for its page tables


class Graphs:
    """All read their plan from one place, and share their working memory, so a result lasts until the next replay.

    Without a GPU, a replay runs the operations again, on the same padded inputs.
    """

    def __init__(
        self,
        device: Device,
        computes: Mapping[bool, Callable[[Inputs], Tensor]],
        buckets: Sequence[int],
        busy_tiles: int,
    ) -> None:
        """`computes` goes by whether a step has adapters. Writes to the first page."""
        self._device = device
        self._numbers = torch.zeros(_MOST_NUMBERS, dtype=torch.int32, device=device.place)
        self._replays: dict[tuple[Shape, bool], Callable[[], Tensor]] = {}
        if device.is_gpu:
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device.place)
        for rows in reversed(buckets):  # the smaller ones then fit in the memory of the largest
            plan = plan_step([Chunk([0], 0, [0], [])], [rows], busy_tiles)
            self._load(plan)
            for has_adapters, compute in computes.items():
                run = partial(compute, Inputs.of(self._numbers, plan.shape))
                self._replays[plan.shape, has_adapters] = self._capture(run) if device.is_gpu else run

    def serves(self, plan: StepPlan) -> bool:
        is_captured = (plan.shape, bool(plan.adapters)) in self._replays
        return is_captured and plan.stand_ins is None and len(plan.numbers) <= _MOST_NUMBERS

    def replay(self, plan: StepPlan) -> Tensor:
        self._load(plan)
        return self._replays[plan.shape, bool(plan.adapters)]()

    def _load(self, plan: StepPlan) -> None:
        self._numbers[: len(plan.numbers)].copy_(self._device.staged(plan.numbers), non_blocking=True)

    def _capture(self, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        self._device.wait()  # for the plan, which is copied on another stream
        with torch.cuda.stream(self._stream):  # a capture that fails would leave the thread on this stream
            run()  # nothing may compile during a capture, and cuBLAS takes its workspace for each stream
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                result = run()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
