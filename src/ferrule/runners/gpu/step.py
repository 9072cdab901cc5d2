"""What the operations of one step read and write."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ferrule.runners.gpu.plan import Inputs

Updates = Mapping[str, tuple[Tensor, Tensor]]  # an adapter's two matrices, by the module that they adapt


class Columns(NamedTuple):
    buffer: tuple[str, int]  # its name and width
    offset: int
    width: int

    def part(self, offset: int, width: int) -> Columns:
        return Columns(self.buffer, self.offset + offset, width)


class Pooled(NamedTuple):
    """Several adapters as one."""

    downs: Mapping[tuple[str, ...], Tensor]  # [module, rank, input], by the modules that share their input
    ups: Mapping[str, Tensor]
    is_foreign: Tensor  # [row, 1, rank]: true outside the row's own adapter


@dataclass
class Step:
    """Indexing it by columns gives their tensor. A buffer is allocated when it is first used."""

    inputs: Inputs
    kernels: Any
    cache: Mapping[int, Tensor]  # by layer
    sliding: Container[int]  # the layers whose pages are the window's
    dtype: torch.dtype
    adapters: Sequence[tuple[Updates, Tensor]] = ()  # each with its rows
    stand_ins: tuple[Tensor, Tensor] | None = None
    pooled: Pooled | None = None  # in place of `adapters`
    _views: dict[Columns, Tensor] = field(default_factory=dict)

    def __getitem__(self, columns: Columns) -> Tensor:
        if (view := self._views.get(columns)) is None:
            whole, tokens = Columns(columns.buffer, 0, columns.buffer[1]), self.inputs.tokens
            if whole not in self._views:
                self._views[whole] = torch.empty((len(tokens), whole.width), dtype=self.dtype, device=tokens.device)
            view = self._views[columns] = self._views[whole].narrow(1, columns.offset, columns.width)
        return view


Operation = Callable[[Step], object]
