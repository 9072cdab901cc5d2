"""Sizes the model and its KV pages to the machine, and replays its program for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferrule import _native
from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Mask
from ferrule.families.protocol import Architecture
from ferrule.model.abilities import Abilities
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.runners.cpu.base import CpuBase
from ferrule.runners.cpu.caches import CacheLayout, Caches
from ferrule.runners.cpu.faults import blaming, failing_the_step
from ferrule.runners.cpu.lora import AdapterSites
from ferrule.runners.cpu.recorder import CpuRecorder
from ferrule.runners.image_rows import coordinates, horizons
from ferrule.runners.picking import is_narrow
from ferrule.runners.protocol import Chunk
from ferrule.runners.sizing import chosen_context, fit_cache, less_cache


class CpuRunner(CpuBase):
    efficient_rows = 16

    def __init__(self, architecture: Architecture, checkpoint: Checkpoint, settings: Settings) -> None:
        self.vocabulary_size = architecture.vocabulary_size
        context = chosen_context(settings, architecture.context_length)
        super().__init__(settings)
        self._open_weights(open_tensors(checkpoint))
        layout = CacheLayout(architecture.layer_states, self.kv_cache_dtype, context)
        costs, available = layout.costs, machine.available_memory()
        plan = fit_cache(settings, context, costs, self._weights.most_bytes, available, settings.data_parallel_size)
        self.page_bytes, self.page_count, self.context_length = costs.page_bytes, plan.pages, plan.context

        def record() -> None:
            self._program = _native.Program(self._processor)
            layout.place(self._program, self._caches)
            sites = AdapterSites(self._program, self.kernel)
            recorder = CpuRecorder(self._program, self._weights, sites, self.vocabulary_size)
            architecture.record(recorder)
            self._hidden, self._head = recorder.final_state, recorder.head_matrix
            self._logit_cap = recorder.logit_cap
            width = architecture.hidden_size if recorder.embedding_tables == 1 else None
            self.abilities = Abilities(embedding_width=width, adapters=sites, long_after=recorder.long_after)

        try:
            self._caches = Caches(costs, plan)
            self._pack_weights(checkpoint.config, record)
        except (MemoryError, OSError) as error:
            raise StartupError(f"Not enough memory ({error}); raise ulimit -v, or {less_cache(settings)}.") from error
        self.windows, self.states = self._caches.windows, self._caches.states
        self.abilities = replace(self.abilities, most_mutual_rows=plan.window_step_tokens)

    def forward(self, chunks: Sequence[Chunk]) -> Floats:
        return blaming(self._forward, chunks)

    def _forward(self, chunks: Sequence[Chunk]) -> Floats:
        tokens: list[int] = []
        positions: list[int] = []
        tables: list[int] = []
        pages: list[int] = []
        outputs: list[int] = []
        vectors: list[Floats] = []
        for chunk in chunks:
            outputs += [len(tokens) + position - chunk.start for position in chunk.wanted]
            first_row = len(tokens)
            tokens += chunk.tokens
            if chunk.embeddings:
                for position, vector in zip(chunk.embeddings.positions.tolist(), chunk.embeddings.vectors, strict=True):
                    vectors.append(vector)
                    tokens[first_row + position - chunk.start] = -len(vectors)
            positions += range(chunk.start, chunk.start + len(chunk.tokens))
            tables += [len(pages)] * len(chunk.tokens)
            pages += chunk.pages
        hidden = np.empty((len(outputs), self._hidden.width), np.float32)
        adapters: list[Any] = []
        if any(chunk.adapter for chunk in chunks):
            adapters = [chunk.adapter and chunk.adapter.weights for chunk in chunks for _ in chunk.tokens]
        stand_ins = np.stack(vectors) if vectors else None
        images = [image for chunk in chunks for image in chunk.images]
        self._program.run(
            tokens,
            positions,
            tables,
            pages,
            outputs,
            self._hidden,
            hidden,
            adapters,
            stand_ins,
            lookups=[[int(chunk.is_long) for chunk in chunks for _ in chunk.tokens]]
            if self.abilities.long_after
            else (),
            window_pages=self._caches.window_tables(chunks),
            spans=self._caches.state_spans(chunks),
            horizons=_of_rows(horizons, chunks) if any(image.is_mutual for image in images) else (),
            coordinates=_of_rows(coordinates, chunks) if any(image.columns for image in images) else (),
        )
        return hidden

    def logits(self, hidden: Floats, masks: Sequence[Mask | None]) -> list[Floats]:
        """Rows with wide masks share one pass over the vocabulary; each other row reads only its own panels."""
        with failing_the_step():
            return self._logits(hidden, masks)

    def _logits(self, hidden: Floats, masks: Sequence[Mask | None]) -> list[Floats]:
        rows: dict[int, Floats] = {}
        for index, mask in enumerate(masks):
            if is_narrow(mask):
                narrow = np.zeros((1, self.vocabulary_size), np.float32)
                self._processor.multiply(self._head, hidden[index : index + 1], narrow, mask)
                rows[index] = narrow[0]
        if wide := [index for index in range(len(masks)) if index not in rows]:
            together = np.empty((len(wide), self.vocabulary_size), np.float32)
            self._processor.multiply(self._head, hidden[wide], together)
            rows.update(zip(wide, together, strict=True))
        if cap := self._logit_cap:
            rows = {index: np.tanh(row / cap) * cap for index, row in rows.items()}
        return [rows[index] for index in range(len(masks))]

    def read_page(self, page: int) -> bytes:
        return self._caches.pages.read_page(page)

    def write_page(self, page: int, content: memoryview) -> None:
        self._caches.pages.write_page(page, content)

    def release(self, source: EncoderInput) -> None:
        """These models have no encoder."""


def _of_rows(numbers: Callable[[Chunk], np.ndarray], chunks: Sequence[Chunk]) -> list[int]:
    return [number for chunk in chunks for number in numbers(chunk).ravel().tolist()]
