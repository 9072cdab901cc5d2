"""What the CPU and GPU runners share when they run one of our own encoders: whole texts in a row, with no padding."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.families.protocol import EncoderArchitecture, Unimplemented
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.model.tensors.inventory import Inventory
from ferrule.model.tensors.source import TensorSource
from ferrule.runners.pooling.base import PoolingBase
from ferrule.runners.pooling.classifier import Classifier
from ferrule.runners.pooling.embedder import Embedder
from ferrule.runners.protocol import PAGE_SIZE, Chunk

Lookups = tuple[list[int], list[int]]  # each token's row among the embeddings of positions, and of token types


class EncoderBase(PoolingBase, ABC):
    _pages_per_pass: int

    def __init__(self, architecture: EncoderArchitecture, checkpoint: Checkpoint, settings: Settings) -> None:
        self._architecture = architecture
        head = (
            Embedder(_with_sentence_files(checkpoint, settings), architecture.hidden_size)
            if architecture.task == "embed"
            else Classifier(checkpoint, checkpoint.config, architecture.task)
        )
        super().__init__(head, architecture.context_length, settings)

    @abstractmethod
    def _states(self, texts: Sequence[Chunk], lookups: Lookups, outputs: Sequence[int]) -> Floats:
        """Of the rows `outputs`, among all of these texts' tokens."""

    def _tensors(self, checkpoint: Checkpoint) -> TensorSource:
        source = open_tensors(checkpoint)
        named = {self._architecture.tensor_name(name): tensor for name, tensor in source.tensors.items()}
        return replace(source, tensors={name: tensor for name, tensor in named.items() if name})

    def _pooled(self, chunks: Sequence[Chunk]) -> list[Floats]:
        return [result for texts in self._passes(chunks) for result in self._pool(texts)]

    def _passes(self, chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
        """However large a step is, memory is needed for one pass only."""
        texts: list[Chunk] = []
        free = self._pages_per_pass
        for chunk in chunks:
            if (needed := pages_for(len(chunk.tokens))) > free:
                yield texts
                texts, free = [], self._pages_per_pass
            texts.append(chunk)
            free -= needed
        yield texts

    def _pool(self, texts: list[Chunk]) -> Iterator[Floats]:
        architecture = self._architecture
        positions: list[int] = []
        types: list[int] = []
        starts: list[int] = []
        for text in texts:
            length = len(text.tokens)
            second = (architecture.token_types > 1 and text.pooling and text.pooling.second_text) or length
            starts.append(len(positions))
            positions += architecture.positions(text.tokens)
            types += [text.pooling.token_type if text.pooling else 0] * second + [1] * (length - second)
        has_one_row = architecture.task == "classify"
        rows = self._states(texts, (positions, types), starts if has_one_row else range(len(positions)))
        each = rows if has_one_row else (rows[start:end] for start, end in pairwise([*starts, len(positions)]))
        for text, own in zip(texts, each, strict=True):
            assert text.pooling
            yield self.head.pool(own, text.pooling)


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_SIZE)


def require_all_read(inventory: Inventory, runner: str) -> None:
    if unused := inventory.unused():
        raise Unimplemented(f"The weights hold {unused[0]}, which the {runner} runner does not implement")


def _with_sentence_files(checkpoint: Checkpoint, settings: Settings) -> Checkpoint:
    """A GGUF file has lost its prompts, dense modules and length limit. The original model has them."""
    if not (checkpoint.is_gguf and settings.tokenizer):
        return checkpoint
    original = open_checkpoint(settings.tokenizer)
    if not original.has_sentence_files():
        original.complete(with_code=False)
    return original if original.find("modules.json") else checkpoint
