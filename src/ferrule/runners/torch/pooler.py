"""Models that read a whole text and give a vector: embedders, classifiers and cross-encoders."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ferrule.core.errors import FerruleError, Unavailable, first_line
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.labels import PoolingTask
from ferrule.runners.devices import is_out_of_memory
from ferrule.runners.pooling.base import PoolingBase
from ferrule.runners.pooling.classifier import Classifier
from ferrule.runners.pooling.embedder import Embedder, Layer
from ferrule.runners.protocol import Chunk
from ferrule.runners.torch.base import TorchRunner, longest_context
from ferrule.runners.torch.longrope import long_after

logger = logging.getLogger("ferrule")

_FREE_PADDING = 32  # tokens


class PoolingRunner(TorchRunner, PoolingBase):
    def __init__(self, model: Any, checkpoint: Checkpoint, settings: Settings, task: PoolingTask) -> None:
        TorchRunner.__init__(self, model, settings)
        config, self._task = model.config, task
        self._has_types = getattr(config, "type_vocab_size", 1) > 1
        self._long_after = long_after(model) or 0  # LongRoPE follows a batch's longest text
        is_causal = any(getattr(part, "is_causal", False) for part in model.modules())
        head = (
            Embedder(checkpoint, config.hidden_size, is_causal, _activation)
            if task == "embed"
            else Classifier(checkpoint, config.to_dict(), task)
        )
        PoolingBase.__init__(self, head, self._longest(), settings)

    @torch.inference_mode()
    def forward(self, chunks: Sequence[Chunk]) -> list[Floats | FerruleError]:
        results: dict[int, Floats | FerruleError] = {}
        for members in self._batches(chunks):
            results.update(zip(members, self._pool_or_blame([chunks[index] for index in members]), strict=True))
        return [results[index] for index in range(len(chunks))]

    def _pool_or_blame(self, batch: list[Chunk]) -> Sequence[Floats | FerruleError]:
        """Some heads raise on one odd text, as BART's does. That fails its request, and no other."""
        try:
            return self._pool(batch)
        except Exception as error:
            if len(batch) == 1:
                logger.exception("The model has failed on a text.")
                if is_out_of_memory(error):
                    return [Unavailable("The model ran out of memory on this text.")]
                return [FerruleError(f"The model has failed on this text: {first_line(error)}")]
        # Outside the handler, whose traceback holds the failed batch's memory.
        return [result for chunk in batch for result in self._pool_or_blame([chunk])]

    def _pool(self, batch: list[Chunk]) -> list[Floats]:
        ids, mask = self.padded([chunk.tokens for chunk in batch], self.model.config.pad_token_id or 0)
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._has_types:
            seconds = [[(chunk.pooling and chunk.pooling.second_text) or ids.shape[1]] for chunk in batch]
            inputs["token_type_ids"] = (torch.arange(ids.shape[1]) >= torch.tensor(seconds)).long().to(self.device)
        output, results = self.model(**inputs), []
        rows = output.last_hidden_state if self._task == "embed" else output.logits
        for row, chunk in enumerate(batch):
            assert chunk.pooling
            own = rows[row] if self._task == "classify" else rows[row, : len(chunk.tokens)]
            results.append(self.head.pool(own.float().cpu().numpy(), chunk.pooling))
        return results

    def _batches(self, chunks: Sequence[Chunk]) -> Iterator[list[int]]:
        """Texts of like length. A classifier finds a text's end by the padding token, and so needs one to batch."""
        may_pad = self._task != "classify" or self.model.config.pad_token_id is not None
        members: list[int] = []
        tokens = 0
        for length, index in sorted((len(chunk.tokens), index) for index, chunk in enumerate(chunks)):
            crosses = members and len(chunks[members[-1]].tokens) <= self._long_after < length
            if members and (not may_pad or crosses or len(members) * length > 1.2 * tokens + _FREE_PADDING):
                yield members
                members, tokens = [], 0
            members.append(index)
            tokens += length
        yield members

    def _longest(self) -> int:
        """RoBERTa and its kin count positions from after their padding token's id."""
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        skipped = getattr(table, "padding_idx", None)
        return longest_context(self.model.config) - (0 if skipped is None else skipped + 1)


def _activation(name: str) -> Layer:
    module = getattr(torch.nn, name)().requires_grad_(False)
    return lambda vector: module(torch.from_numpy(vector)).numpy()
