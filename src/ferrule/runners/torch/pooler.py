"""Models that read a whole text and give a vector: embedders, classifiers and cross-encoders."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ferrule.core.request import Pooling
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Mask
from ferrule.model.abilities import Abilities, Pooler
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.protocol import Chunk
from ferrule.runners.sizing import chosen_context
from ferrule.runners.torch.base import TorchRunner, longest_context
from ferrule.runners.torch.sentence_modules import SentenceModules

logger = logging.getLogger("ferrule")

_FREE_PADDING = 32  # tokens


class PoolingRunner(TorchRunner):
    page_bytes = 1  # nothing is cached, so pages only count the tokens of a step

    def __init__(self, model: Any, checkpoint: Checkpoint, settings: Settings, classifies: bool) -> None:
        super().__init__(model, settings)
        config = model.config
        self._modules = None if classifies else SentenceModules(checkpoint, model)
        self._has_types = getattr(config, "type_vocab_size", 1) > 1
        longest = self._longest()
        trained = self._modules.longest if self._modules else None
        self.context_length = (
            chosen_context(settings, longest) if settings.max_model_len else min(longest, trained or longest)
        )
        self.page_count = -(-self.context_length // self.page_size) * settings.max_num_seqs
        if self._modules:
            cuts = getattr(config, "matryoshka_dimensions", None)
            width, nests = self._modules.width, bool(cuts or getattr(config, "is_matryoshka", False))
            pooler = Pooler(
                tasks=("embed", "token_embed"),
                width=width,
                dimensions=lambda count: count == width or (nests and count in (cuts or range(width))),
                prepare=self._modules.prepare,
            )
        else:
            labels = tuple(str(config.id2label[index]) for index in range(config.num_labels))
            pooler = Pooler(tasks=("classify", "score")[: 1 + (len(labels) == 1)], width=len(labels), labels=labels)
        self.abilities = Abilities(pooler=pooler)

    @torch.inference_mode()
    def forward(self, chunks: Sequence[Chunk]) -> list[Floats]:
        results: dict[int, Floats] = {}
        for members in self._batches(chunks):
            results.update(zip(members, self._pool_or_blame([chunks[index] for index in members]), strict=True))
        return [results[index] for index in range(len(chunks))]

    def _pool_or_blame(self, batch: list[Chunk]) -> list[Floats]:
        """Some heads raise on one odd text, as BART's does. NaN fails that request, and no other."""
        try:
            return self._pool(batch)
        except (ValueError, IndexError, RuntimeError):
            if len(batch) > 1:
                return [result for chunk in batch for result in self._pool_or_blame([chunk])]
            logger.exception("The model has failed on a text.")
            return [np.full(1, np.nan, np.float32)]

    def _pool(self, batch: list[Chunk]) -> list[Floats]:
        ids, mask = self.padded([chunk.tokens for chunk in batch], self.model.config.pad_token_id or 0)
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._has_types:
            seconds = [[(chunk.pooling and chunk.pooling.second_text) or ids.shape[1]] for chunk in batch]
            inputs["token_type_ids"] = (torch.arange(ids.shape[1]) >= torch.tensor(seconds)).long().to(self.device)
        output, results = self.model(**inputs), []
        for row, chunk in enumerate(batch):
            assert chunk.pooling
            if self._modules:
                result = self._modules.pool(output.last_hidden_state[row, : len(chunk.tokens)].float(), chunk.pooling)
            else:
                result = self._activate(output.logits[row].float(), chunk.pooling)
            results.append(result.cpu().numpy().copy())
        return results

    def logits(self, hidden: list[Floats], masks: Sequence[Mask | None]) -> list[Floats]:
        return hidden

    def read_page(self, page: int) -> bytes:
        raise TypeError("a pooling model keeps no pages")

    def write_page(self, page: int, content: memoryview) -> None:
        raise TypeError("a pooling model keeps no pages")

    def _batches(self, chunks: Sequence[Chunk]) -> Iterator[list[int]]:
        """Texts of like length. A classifier finds a text's end by the padding token, and so needs one to batch."""
        may_pad = self._modules is not None or self.model.config.pad_token_id is not None
        members: list[int] = []
        tokens = 0
        for length, index in sorted((len(chunk.tokens), index) for index, chunk in enumerate(chunks)):
            if members and (not may_pad or len(members) * length > 1.2 * tokens + _FREE_PADDING):
                yield members
                members, tokens = [], 0
            members.append(index)
            tokens += length
        yield members

    def _activate(self, logits: Tensor, pooling: Pooling) -> Tensor:
        config = self.model.config
        stated = getattr(config, "sentence_transformers", {}).get("activation_fn")
        stated = stated or getattr(config, "sbert_ce_default_activation_function", None)
        is_raw = str(stated).endswith("Identity") or config.problem_type == "regression"
        if pooling.activates is False or (is_raw and not pooling.activates):
            return logits
        is_independent = len(logits) == 1 or config.problem_type == "multi_label_classification"
        return logits.sigmoid() if is_independent else logits.softmax(-1)

    def _longest(self) -> int:
        """RoBERTa and its kin count positions from after their padding token's id."""
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        skipped = getattr(table, "padding_idx", None)
        return longest_context(self.model.config) - (0 if skipped is None else skipped + 1)
