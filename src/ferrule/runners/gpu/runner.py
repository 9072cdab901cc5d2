"""Loads a model onto the device, checks and sizes it, and turns the engine's chunks into plans."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from ferrule.core.errors import StartupError, first_line
from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Json, Mask
from ferrule.families.protocol import Architecture
from ferrule.model.abilities import Abilities
from ferrule.model.tensors.source import TensorSource
from ferrule.runners import devices
from ferrule.runners.gpu import check
from ferrule.runners.gpu.base import GpuBase
from ferrule.runners.gpu.graphs import BUCKETS
from ferrule.runners.gpu.lora import Adapters
from ferrule.runners.gpu.plan import plan_step
from ferrule.runners.gpu.rows import Row, answer
from ferrule.runners.parallel.group import Group
from ferrule.runners.picking import Draw, Question, Scoring
from ferrule.runners.protocol import Chunk, StatePool, WindowPool, sliding_layers
from ferrule.runners.sizing import CachePlan, chosen_context

logger = logging.getLogger("ferrule")


class GpuRunner(GpuBase):
    """A `runners.protocol.Runner` that `PicksOnDevice`."""

    states: StatePool | None = None
    rows_at_once = 128

    def __init__(
        self,
        architecture: Architecture,
        config: Json,
        source: TensorSource,
        settings: Settings,
        group: Group | None = None,
    ) -> None:
        """With a `group`, it is one rank's share."""
        self.context_length = chosen_context(settings, architecture.context_length)
        self.sliding = sliding_layers(architecture.layer_states, self.context_length)
        super().__init__(architecture, config, source, settings, self.context_length)
        program, self._group = self._program, group
        self.page_bytes = program.pages.page_bytes
        self.read_page, self.write_page = program.pages.read_page, program.pages.write_page
        self.buckets: Sequence[int] = ()
        # The twins ask the host, which a graph cannot.
        captures = not settings.enforce_eager and (self.kernel == "triton" or not self._device.is_gpu)
        with self._device.in_use(), devices.memory_at_launch():
            pool_bytes = program.pool_adapters(settings.max_lora_rank) if captures and settings.enable_lora else 0
            plan = self._reserve_pages(settings, self.weight_bytes + pool_bytes)
            if captures:
                self._capture()
        self.page_count = plan.pages
        windows = WindowPool(program.window_pages, plan.window_pages, program.costs.window, plan.window_step_tokens)
        self.windows = windows if self.sliding else None
        self.abilities = Abilities(
            embedding_width=architecture.hidden_size if program.recorded.embedding_tables == 1 else None,
            adapters=Adapters(program),
            long_after=program.recorded.long_after,
            most_mutual_rows=plan.window_step_tokens,
        )

    @property
    def has_replayed(self) -> bool:
        """Whether its latest step was launched as a graph, whose sums no rank can see being made."""
        return self._program.has_replayed

    def forward(self, chunks: Sequence[Chunk]) -> Tensor:
        with self._device.in_use():
            self._program.has_replayed = False
            states = devices.run_shrinking(self._run, chunks, self._device.place, may_halve=not self._group)
            if not len(states):  # nobody will wait for this step, and the engine sizes steps by their time
                self._device.wait()
            return states

    def forward_without_graph(self, chunks: Sequence[Chunk]) -> Tensor:
        with self._device.in_use():
            return self._program.run(plan_step(chunks))

    def ask(self, hidden: Tensor, questions: Sequence[Question]) -> list[Row]:
        with self._device.in_use(), devices.failing_one_step(self._device.place):
            return answer(self._device, self._program.logits(hidden), questions)

    def logits(self, hidden: Tensor, masks: Sequence[Mask | None]) -> list[Floats]:
        with self._device.in_use():
            return list(self._program.logits(hidden).cpu().numpy())

    def release(self, source: EncoderInput) -> None:
        """These models have no encoder."""

    def _run(self, chunks: Sequence[Chunk]) -> Tensor:
        return self._program.run(plan_step(chunks, self.buckets, self._program.busy_tiles))

    def _reserve_pages(self, settings: Settings, taken_bytes: int) -> CachePlan:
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
        plan = devices.fit_cache_on(
            self._device.place, settings, self.context_length, self._program.costs, taken_bytes, working_bytes
        )
        self._program.reserve_pages(plan.pages, plan.window_pages)
        self.context_length = plan.context
        return plan

    def _capture(self) -> None:
        """Ranks have graphs or do without them together, since a graph's sums are padded."""
        fault = None
        try:
            self._program.capture(BUCKETS)
            check.check_graphs(self._program, self.context_length, BUCKETS[: None if self._device.is_gpu else 1])
        except Exception as error:  # Triton's are of no narrower type
            if self._group and not isinstance(error, check.Mismatch):  # the others may be waiting for its sums
                raise StartupError(f"CUDA graphs failed ({first_line(error)}); give --enforce-eager.") from error
            with check.blamed_for_device_faults("a CUDA graph"):
                self._device.wait()
            fault = first_line(error)
        if self._group and self._group.sum(torch.tensor([float(bool(fault))], device=self._device.place)).item():
            fault = fault or "on another rank"
        if fault:
            logger.warning("CUDA graphs failed at launch (%s), so small steps will be slower.", fault)
            self._program.graphs = self._program.pool = None
        else:
            self.buckets = BUCKETS
