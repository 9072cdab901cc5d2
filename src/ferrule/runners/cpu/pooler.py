"""Encoders on the CPU: the texts of a step lie end to end, without padding, and each attends to itself alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import _native
from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.families.protocol import EncoderArchitecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.cpu.base import CpuBase
from ferrule.runners.cpu.faults import blaming
from ferrule.runners.cpu.kv_layout import KvLayout
from ferrule.runners.cpu.recorder import CpuRecorder
from ferrule.runners.pooling.encoder import EncoderBase, Lookups, pages_for, require_all_read
from ferrule.runners.protocol import Chunk

_LEAST_PAGES = 64  # in a pass, so that short texts fill the matmuls' blocks


class CpuPoolingRunner(CpuBase, EncoderBase):
    efficient_rows = 96

    def __init__(self, architecture: EncoderArchitecture, checkpoint: Checkpoint, settings: Settings) -> None:
        self.vocabulary_size = architecture.vocabulary_size
        EncoderBase.__init__(self, architecture, checkpoint, settings)
        CpuBase.__init__(self, settings)
        self._pages_per_pass = max(_LEAST_PAGES, pages_for(self.context_length))

        self._open_weights(self._tensors(checkpoint))
        try:
            self._pack_weights(checkpoint.config, self._record)
        except (MemoryError, OSError) as error:
            raise StartupError(f"Not enough memory ({error}); free some, or raise ulimit -v.") from error

    def forward(self, chunks: Sequence[Chunk]) -> list[Floats]:
        return blaming(self._pooled, chunks)

    def _default_kv_dtype(self) -> str:
        return super()._default_kv_dtype().replace("float16", "float32")

    def _record(self) -> None:
        layout = KvLayout(self._architecture.layer_states, self.kv_cache_dtype)
        pages = machine.reserve(self._pages_per_pass * layout.page_bytes).reshape(self._pages_per_pass, -1)
        self._program = _native.Program(self._processor)
        layout.place(self._program, pages)
        self._result = self._architecture.record(CpuRecorder(self._program, self._weights, None, self.vocabulary_size))
        require_all_read(self._weights.inventory, "CPU")

    def _states(self, texts: Sequence[Chunk], lookups: Lookups, outputs: Sequence[int]) -> Floats:
        tokens: list[int] = []
        places: list[int] = []
        tables: list[int] = []
        pages = 0
        for text in texts:
            tokens += text.tokens
            places += range(len(text.tokens))
            tables += [pages] * len(text.tokens)
            pages += pages_for(len(text.tokens))
        rows = np.empty((len(outputs), self._result.width), np.float32)
        self._program.run(tokens, places, tables, range(pages), outputs, self._result, rows, lookups=lookups)
        return rows
