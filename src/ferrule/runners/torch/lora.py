"""LoRA as hooks on a model's own layers, with an adapter of its own for each sequence of a step."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ferrule.core.request import Adapter
from ferrule.model.abilities import LowRank
from ferrule.runners.devices import memory_for_adapter
from ferrule.runners.torch.attention import Step, current_step


class AdapterHooks:
    def __init__(self, model: Any) -> None:
        self.shapes: dict[str, tuple[int, int]] = {}
        self._model = model
        self._rows: dict[Adapter, Tensor] = {}
        in_decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
        for name, layer in model.named_modules():
            # An expert sees only some rows, and not which they are.
            if layer in in_decoder and isinstance(layer, torch.nn.Linear | Conv1D) and ".experts." not in name:
                first, second = layer.weight.shape
                self.shapes[name] = (second, first) if isinstance(layer, Conv1D) else (first, second)
                layer.register_forward_hook(partial(self._adapt, name))

    @memory_for_adapter()
    def prepare(self, updates: Mapping[str, LowRank]) -> dict[str, list[Tensor]]:
        return {
            name: [torch.from_numpy(each).to(self._model.device, self._model.dtype).T for each in update]
            for name, update in updates.items()
        }

    def begin(self, step: Step) -> None:
        rows: dict[Adapter, list[int]] = {}
        for chunk, first in zip(step.chunks, step.starts, strict=False):
            if chunk.adapter:
                rows.setdefault(chunk.adapter, []).extend(range(first, first + len(chunk.tokens)))
        self._rows = {adapter: torch.tensor(own, device=self._model.device) for adapter, own in rows.items()}

    def _adapt(self, name: str, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for adapter, rows in self._rows.items() if current_step.get() else ():
            if name in adapter.weights:
                down, up = adapter.weights[name]
                output.view(-1, output.shape[-1]).index_add_(0, rows, inputs[0].flatten(0, -2)[rows] @ down @ up)
