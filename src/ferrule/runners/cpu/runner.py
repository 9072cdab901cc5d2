"""Sizes the model and its KV pages to the machine, and replays its program for each step."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from ferrule import _native, machine
from ferrule.checkpoint import Checkpoint
from ferrule.config import Settings
from ferrule.errors import StartupError
from ferrule.request import Floats, Mask
from ferrule.runners import Chunk
from ferrule.runners.cpu import llama
from ferrule.runners.cpu.llama_config import read_config
from ferrule.runners.cpu.weight_cache import LEAST_BYTES, WeightCache
from ferrule.runners.cpu.weights import Weights
from ferrule.runners.tensors import index_tensors

logger = logging.getLogger("ferrule")

_WORKING_BYTES = 300 << 20  # activations, tokenizer, grammars and Python itself
_KV_SHARE = 0.5  # of the memory left after weights and working space
_LEAST_CONTEXT = 256


class CpuRunner:
    page_size = _native.LANES

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        config = read_config(checkpoint.config)
        self.vocabulary_size = config.vocabulary_size
        self.context_length = settings.max_model_len or config.context_length
        if self.context_length > config.context_length:
            raise StartupError(f"--max-model-len is {self.context_length}; this model allows {config.context_length}.")
        self.kernel = settings.kernel or _native.kernels()[0]
        if self.kernel not in _native.kernels():
            raise StartupError(f"--kernel is {self.kernel!r}; this processor runs {', '.join(_native.kernels())}.")
        self.threads = settings.threads or machine.usable_cores()
        self._processor = _native.Processor(self.kernel, self.threads)

        files = checkpoint.weight_files()
        weights = Weights(index_tensors(files), self._processor, settings.quantization == "int8")
        layout = (len(config.windows), config.kv_heads, config.head_dim, _native.Dtype[settings.kv_cache_dtype])
        self.page_bytes = _native.kv_page_bytes(*layout)
        self.page_count = self._fit_pages(settings, weights.most_bytes)
        try:
            self._program = _native.Program(
                self._processor, machine.reserve(self.page_count * self.page_bytes), *layout
            )
            caches = settings.weight_cache and settings.quantization == "int8" and weights.most_bytes >= LEAST_BYTES
            with weights.through(WeightCache(files, checkpoint.config), self.threads) if caches else nullcontext():
                self._hidden, self._head = llama.record(self._program, config, weights)
        except (MemoryError, OSError) as error:
            raise StartupError(
                f"Not enough memory ({error}); lower --kv-cache-memory-bytes or raise ulimit -v."
            ) from error
        self.weight_bytes = weights.used_bytes

    def _fit_pages(self, settings: Settings, weight_bytes: int) -> int:
        """How many KV pages to reserve. Shortens the context if the user left it open and it does not fit."""
        available = machine.available_memory()
        spare = available - weight_bytes - _WORKING_BYTES
        context_pages = -(-self.context_length // self.page_size)
        least_pages = context_pages if settings.max_model_len else min(context_pages, _LEAST_CONTEXT // self.page_size)
        needed = settings.kv_cache_memory_bytes or least_pages * self.page_bytes
        if needed > spare:
            raise StartupError(
                f"Not enough memory: {_megabytes(available - spare + needed)} needed ({_megabytes(weight_bytes)} of "
                f"weights, {_megabytes(needed)} of KV cache), {_megabytes(available)} available; "
                "free some, choose a smaller model, or lower --max-model-len and --kv-cache-memory-bytes."
            )
        if settings.kv_cache_memory_bytes:
            pages = settings.kv_cache_memory_bytes // self.page_bytes
            if pages < (least_pages if settings.max_model_len else 1):
                raise StartupError(
                    f"--kv-cache-memory-bytes holds {pages * self.page_size} tokens; "
                    f"raise it to {least_pages * self.page_bytes} or lower --max-model-len."
                )
        else:
            stated = settings.gpu_memory_utilization
            room = min(spare, available * stated - weight_bytes) if stated else spare * _KV_SHARE
            share = max(least_pages, int(room) // self.page_bytes)
            pages = min(share, context_pages * (settings.max_num_seqs + 8))
        if pages < context_pages:
            self.context_length = pages * self.page_size
            logger.warning("The KV cache holds %d tokens, so that is the longest context.", self.context_length)
        return pages

    def forward(self, chunks: Sequence[Chunk]) -> Floats:
        tokens: list[int] = []
        positions: list[int] = []
        tables: list[int] = []
        pages: list[int] = []
        outputs: list[int] = []
        for chunk in chunks:
            outputs += [len(tokens) + position - chunk.start for position in chunk.wanted]
            tokens += chunk.tokens
            positions += range(chunk.start, chunk.start + len(chunk.tokens))
            tables += [len(pages)] * len(chunk.tokens)
            pages += chunk.pages
        hidden = np.empty((len(outputs), self._hidden.width), np.float32)
        self._program.run(tokens, positions, tables, pages, outputs, self._hidden, hidden)
        return hidden

    def logits(self, hidden: Floats, masks: Sequence[Mask | None]) -> list[Floats]:
        """Rows with wide masks share one pass over the vocabulary; each other row reads only its own panels."""
        rows: dict[int, Floats] = {}
        for index, mask in enumerate(masks):
            if mask is not None and np.count_nonzero(mask) * 4 < len(mask):
                narrow = np.zeros((1, self.vocabulary_size), np.float32)
                self._processor.multiply(self._head, hidden[index : index + 1], narrow, mask)
                rows[index] = narrow[0]
        if wide := [index for index in range(len(masks)) if index not in rows]:
            together = np.empty((len(wide), self.vocabulary_size), np.float32)
            self._processor.multiply(self._head, hidden[wide], together)
            rows.update(zip(wide, together, strict=True))
        return [rows[index] for index in range(len(masks))]


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
