"""Encoders on the CPU: the texts of a step lie end to end, without padding, and each attends to itself alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ferrule import _native
from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.families.protocol import EncoderArchitecture, Unimplemented
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.runners.cpu.base import CpuBase
from ferrule.runners.cpu.faults import blaming
from ferrule.runners.cpu.kv_layout import KvLayout
from ferrule.runners.cpu.recorder import CpuRecorder
from ferrule.runners.pooling.base import PoolingBase
from ferrule.runners.pooling.classifier import Classifier
from ferrule.runners.pooling.embedder import Embedder
from ferrule.runners.protocol import Chunk

_LEAST_PAGES = 64  # in a pass, so that short texts fill the matmuls' blocks


class CpuPoolingRunner(CpuBase, PoolingBase):
    efficient_rows = 96

    def __init__(self, architecture: EncoderArchitecture, checkpoint: Checkpoint, settings: Settings) -> None:
        self._architecture = architecture
        self.vocabulary_size = architecture.vocabulary_size
        head = (
            Embedder(_with_sentence_files(checkpoint, settings), architecture.hidden_size)
            if architecture.task == "embed"
            else Classifier(checkpoint, checkpoint.config, architecture.task)
        )
        PoolingBase.__init__(self, head, architecture.context_length, settings)
        CpuBase.__init__(self, settings)
        self._pages_per_pass = max(_LEAST_PAGES, self._pages_for(self.context_length))

        source = open_tensors(checkpoint)
        named = {architecture.tensor_name(name): tensor for name, tensor in source.tensors.items()}
        self._open_weights(replace(source, tensors={name: tensor for name, tensor in named.items() if name}))
        try:
            self._pack_weights(checkpoint.config, self._record)
        except (MemoryError, OSError) as error:
            raise StartupError(f"Not enough memory ({error}); free some, or raise ulimit -v.") from error

    def forward(self, chunks: Sequence[Chunk]) -> list[Floats]:
        return blaming(lambda some: [result for texts in self._passes(some) for result in self._pool(texts)], chunks)

    def _default_kv_dtype(self) -> str:
        return super()._default_kv_dtype().replace("float16", "float32")

    def _record(self) -> None:
        layout = KvLayout(self._architecture.layer_states, self.kv_cache_dtype)
        pages = machine.reserve(self._pages_per_pass * layout.page_bytes).reshape(self._pages_per_pass, -1)
        self._program = _native.Program(self._processor)
        layout.place(self._program, pages)
        self._result = self._architecture.record(CpuRecorder(self._program, self._weights, None, self.vocabulary_size))
        if unused := self._weights.inventory.unused():
            raise Unimplemented(f"The weights hold {unused[0]}, which the CPU runner does not implement")

    def _passes(self, chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
        """However large a step is, memory is needed for one pass only."""
        texts: list[Chunk] = []
        free = self._pages_per_pass
        for chunk in chunks:
            if (needed := self._pages_for(len(chunk.tokens))) > free:
                yield texts
                texts, free = [], self._pages_per_pass
            texts.append(chunk)
            free -= needed
        yield texts

    def _pool(self, texts: list[Chunk]) -> Iterator[Floats]:
        architecture = self._architecture
        tokens: list[int] = []
        places: list[int] = []
        tables: list[int] = []
        positions: list[int] = []
        types: list[int] = []
        starts: list[int] = []
        pages = 0
        for text in texts:
            length = len(text.tokens)
            second = (architecture.token_types > 1 and text.pooling and text.pooling.second_text) or length
            starts.append(len(tokens))
            tokens += text.tokens
            places += range(length)
            tables += [pages] * length
            positions += architecture.positions(text.tokens)
            types += [text.pooling.token_type if text.pooling else 0] * second + [1] * (length - second)
            pages += self._pages_for(length)
        has_one_row = architecture.task == "classify"
        outputs = starts if has_one_row else range(len(tokens))
        rows = np.empty((len(outputs), self._result.width), np.float32)
        self._program.run(tokens, places, tables, range(pages), outputs, self._result, rows, lookups=(positions, types))
        for text, own in zip(
            texts, rows if has_one_row else (rows[a:b] for a, b in pairwise([*starts, len(tokens)])), strict=True
        ):
            assert text.pooling
            yield self.head.pool(own, text.pooling)

    def _pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)


def _with_sentence_files(checkpoint: Checkpoint, settings: Settings) -> Checkpoint:
    """A GGUF file has lost its prompts, dense modules and length limit. The original model has them."""
    if not (checkpoint.is_gguf and settings.tokenizer):
        return checkpoint
    original = open_checkpoint(settings.tokenizer)
    if not original.has_sentence_files():
        original.complete(with_code=False)
    return original if original.find("modules.json") else checkpoint
