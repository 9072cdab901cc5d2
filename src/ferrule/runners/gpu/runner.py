"""Loads a model onto the device, checks and sizes it, and turns the engine's chunks into plans."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ferrule.core.errors import StartupError, first_line
from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Mask
from ferrule.families.protocol import Architecture, Unimplemented
from ferrule.model.abilities import Abilities
from ferrule.model.tensors.source import TensorSource
from ferrule.runners import devices
from ferrule.runners.gpu import check, twins
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import BUCKETS
from ferrule.runners.gpu.lora import Adapters
from ferrule.runners.gpu.plan import plan_step
from ferrule.runners.gpu.program import Program
from ferrule.runners.gpu.rows import Row, answer
from ferrule.runners.gpu.weights import Weights
from ferrule.runners.picking import Draw, Question, Scoring
from ferrule.runners.protocol import PAGE_SIZE, Chunk, StatePool, WindowPool
from ferrule.runners.sizing import chosen_context

logger = logging.getLogger("ferrule")

_CHECKED_ROWS = (7, 71, 523)  # a step for each size of tile; the interpreter takes only the first


class GpuRunner:
    """A `runners.protocol.Runner` that `PicksOnDevice`. Raises Unimplemented if a kernel fails its check."""

    page_size = PAGE_SIZE
    most_sequences = sys.maxsize
    windows: WindowPool | None = None
    states: StatePool | None = None
    efficient_rows = 256
    rows_at_once = 128
    quantization = "none"

    def __init__(self, architecture: Architecture, source: TensorSource, settings: Settings) -> None:
        self.vocabulary_size = architecture.vocabulary_size
        self.context_length = chosen_context(settings, architecture.context_length)
        self.kernel = settings.kernel or "triton"
        place = devices.choose_device(settings.device)
        self._device = Device(place, _kernels(self.kernel, place))
        self.device = str(self._device.place)
        self.threads = settings.threads or 1  # the host only launches work
        torch.set_num_threads(self.threads)
        self._buckets: Sequence[int] = ()
        self._is_alone = settings.tensor_parallel_size == 1
        with self._device.in_use(), devices.memory_at_launch():
            self._load(architecture, source, settings)
            if self.kernel == "triton":
                self._check_kernels()
            # The twins ask the host, which a graph cannot. And if one rank's graphs failed, it would be out of step.
            captures = self._is_alone and (self.kernel == "triton" or not self._device.is_gpu)
            pool_bytes = self._program.pool_adapters(settings.max_lora_rank) if captures and settings.enable_lora else 0
            self._reserve_pages(settings, self.weight_bytes + pool_bytes)
            if captures:
                self._capture()
        recorded = self._program.recorded
        self.abilities = Abilities(
            embedding_width=architecture.hidden_size if recorded.embedding_tables == 1 else None,
            adapters=Adapters(self._program),
            long_after=recorded.long_after,
        )

    def forward(self, chunks: Sequence[Chunk]) -> Tensor:
        with self._device.in_use():
            states = devices.run_shrinking(self._run, chunks, self._device.place, self._is_alone)
            if not len(states):  # nobody will wait for this step, and the engine sizes steps by their time
                self._device.wait()
            return states

    def ask(self, hidden: Tensor, questions: Sequence[Question]) -> list[Row]:
        with self._device.in_use(), devices.failing_one_step(self._device.place):
            return answer(self._device, self._program.logits(hidden), questions)

    def logits(self, hidden: Tensor, masks: Sequence[Mask | None]) -> list[Floats]:
        with self._device.in_use():
            return list(self._program.logits(hidden).cpu().numpy())

    def read_page(self, page: int) -> bytes:
        with self._device.in_use():
            return self._program.read_page(page)

    def write_page(self, page: int, content: memoryview) -> None:
        with self._device.in_use():
            self._program.write_page(page, content)

    def release(self, source: EncoderInput) -> None:
        """These models have no encoder."""

    def _run(self, chunks: Sequence[Chunk]) -> Tensor:
        return self._program.run(plan_step(chunks, self._buckets))

    def _load(self, architecture: Architecture, source: TensorSource, settings: Settings) -> None:
        dtype = settings.dtype.replace("auto", source.main_dtype if self._device.is_gpu else "float32")
        self.kv_cache_dtype = settings.kv_cache_dtype.replace("auto", dtype)
        weights = Weights(source, self._device.place, getattr(torch, dtype))
        self._program = Program(architecture, weights, self._device, getattr(torch, self.kv_cache_dtype))
        self.weight_bytes, self.page_bytes = weights.used_bytes, self._program.page_bytes

    def _check_kernels(self) -> None:
        try:
            check.check_kernels(self._program, self.context_length, _CHECKED_ROWS[: None if self._device.is_gpu else 1])
        except check.Mismatch as mismatch:
            raise Unimplemented(f"The GPU runner failed its check at launch ({mismatch})") from None

    def _reserve_pages(self, settings: Settings, taken_bytes: int) -> None:
        chunks = check.ragged_chunks(max(devices.most_step_rows(settings), BUCKETS[-1]), self.context_length)
        self._program.reserve_pages(chunks[-1].pages[-1] + 1)

        def largest_step() -> None:
            states = self._run(chunks)[:1].expand(self.rows_at_once, -1)
            question = Question(None, Draw(1, 0, 0.9, 0, 0, reports_prob=True), Scoring(None, 20, ()))
            self.ask(states, [question] * self.rows_at_once)

        working_bytes = devices.peak_bytes(self._device.place, largest_step)
        working_bytes += devices.peak_bytes(  # graphs keep working memory of their own
            self._device.place, lambda: self._run(check.ragged_chunks(BUCKETS[-1], self.context_length))
        )
        self._program.reserve_pages(0)
        self.page_count, self.context_length = devices.fit_pages_on(
            self._device.place, settings, self.context_length, self.page_bytes, taken_bytes, working_bytes
        )
        self._program.reserve_pages(self.page_count)

    def _capture(self) -> None:
        try:
            self._program.capture(BUCKETS)
            check.check_graphs(self._program, self.context_length, BUCKETS[: None if self._device.is_gpu else 1])
        except Exception as error:  # Triton's are of no narrower type
            with check.blamed_for_device_faults("a CUDA graph"):
                self._device.wait()
            logger.warning("CUDA graphs failed at launch (%s), so small steps will be slower.", first_line(error))
            self._program.graphs = self._program.pool = None
        else:
            self._buckets = BUCKETS


def _kernels(name: str, place: torch.device) -> Any:
    if name == "torch":
        return twins
    if name != "triton":
        raise StartupError(f"--kernel is {name!r}; the GPU runner has triton and torch.")
    import triton

    from ferrule.runners.gpu import kernels

    if place.type != "cuda" and not triton.knobs.runtime.interpret:
        raise Unimplemented(f"The GPU runner's kernels cannot run on {place.type}")
    return kernels
