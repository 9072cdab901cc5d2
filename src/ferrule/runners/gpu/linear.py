"""The operations that multiply by weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ferrule.runners.gpu.step import Columns, Step


@dataclass(frozen=True)
class Linear:
    source: Columns
    out: Columns
    modules: Mapping[str, Columns]  # each with its part of `out`
    matrix: Tensor  # [input, output]
    bias: Tensor | None
    add: bool
    scale: float

    def __call__(self, step: Step) -> None:
        source, out = step[self.source], step[self.out]
        out.addmm_(source, self.matrix, beta=int(self.add), alpha=self.scale)
        if self.bias is not None:
            out.add_(self.bias, alpha=self.scale)
        for updates, rows in step.adapters:
            for module, part in self.modules.items():
                if module in updates:
                    down, up = updates[module]
                    step[part].index_add_(0, rows, source[rows] @ down.T @ up.T, alpha=self.scale)
        if step.pooled:
            downs = step.pooled.downs[tuple(self.modules)]
            narrow = (source @ downs.flatten(0, 1).T).unflatten(1, downs.shape[:2])
            narrow.masked_fill_(step.pooled.is_foreign[: len(source)], 0)
            for own, (module, part) in zip(narrow.unbind(1), self.modules.items(), strict=True):
                step[part].addmm_(own, step.pooled.ups[module].T, alpha=self.scale)


@dataclass(frozen=True)
class Experts:
    source: Columns
    out: Columns
    router: Tensor  # in float32, since a near tie decides which experts run
    gate_up: Tensor  # [expert, output, input]
    down: Tensor
    per_row: int
    renormalize: bool
    scale: float

    def __call__(self, step: Step) -> None:
        source, kernels = step[self.source], step.kernels
        shares, chosen = (source.float() @ self.router.T).softmax(-1).topk(self.per_row)
        if self.renormalize:
            shares = shares / shares.sum(-1, keepdim=True)
        experts, order = chosen.flatten().sort()
        bounds = torch.searchsorted(experts, torch.arange(len(self.router) + 1, device=source.device))
        both, results = (source.new_empty(len(order), each.shape[1]) for each in (self.gate_up, self.down))
        gates, ups = both.chunk(2, 1)
        kernels.multiply_by_expert(both, source, self.gate_up, order, bounds)
        kernels.gate(gates, gates, ups, "silu")
        kernels.multiply_by_expert(results, gates, self.down, order, bounds)
        mixed = shares.to(source.dtype)[:, None] @ results.view(len(source), self.per_row, -1)
        step[self.out].add_(mixed[:, 0], alpha=self.scale)
