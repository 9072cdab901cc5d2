"""What the PyTorch runners share."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ferrule.core import machine
from ferrule.core.request import EncoderInput
from ferrule.core.settings import Settings
from ferrule.runners.protocol import PAGE_SIZE, StatePool, WindowPool


class TorchRunner:
    page_size = PAGE_SIZE
    most_sequences = sys.maxsize
    windows: WindowPool | None = None
    states: StatePool | None = None
    efficient_rows = 96
    kernel = "torch"
    quantization = "none"

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model = model
        self.device = str(model.device)
        self.threads = settings.threads or machine.usable_cores()
        self.kv_cache_dtype = str(model.dtype).removeprefix("torch.")
        self.weight_bytes: int = sum(weight.nbytes for weight in model.parameters())
        self.vocabulary_size: int = model.config.get_text_config(decoder=True).vocab_size

    def release(self, source: EncoderInput) -> None:
        """Only a model with an encoder and a decoder keeps anything."""

    def padded(self, rows: Sequence[Sequence[int]], filler: int = 0) -> tuple[Tensor, Tensor]:
        """The rows at one length, and the attention mask that hides the filler."""
        length = max(map(len, rows))
        ids = torch.tensor([[*row, *[filler] * (length - len(row))] for row in rows])
        mask = torch.arange(length) < torch.tensor([[len(row)] for row in rows])
        return ids.to(self.device), mask.long().to(self.device)


def longest_context(config: Any, *names: str) -> int:
    stated = (getattr(config, name, None) for name in (*names, "max_position_embeddings", "n_positions"))
    return next((each for each in stated if isinstance(each, int) and each > 0), 2048)
