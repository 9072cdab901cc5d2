"""Copies of the LoRA adapters in use, side by side at fixed addresses, which is where a graph can read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import BUCKETS
from ferrule.runners.gpu.linear import Linear
from ferrule.runners.gpu.plan import StepPlan
from ferrule.runners.gpu.step import Pooled, Updates


class AdapterPool:
    """One update of rank `width` for every module. Each adapter has some of that rank, and other rows leave it out."""

    def __init__(self, linears: Sequence[Linear], width: int, device: Device) -> None:
        self._device, self._width = device, width
        self._places: dict[int, range] = {}  # by the adapter's number
        downs = {
            tuple(each.modules): each.matrix.new_zeros(len(each.modules), width, each.source.width) for each in linears
        }
        ups = {
            name: each.matrix.new_zeros(part.width, width) for each in linears for name, part in each.modules.items()
        }
        self.pooled = Pooled(downs, ups, torch.ones((BUCKETS[-1], 1, width), dtype=torch.bool, device=device.place))
        self.size = sum(each.nbytes for each in (*downs.values(), *ups.values()))

    def take(self, plan: StepPlan, adapters: Mapping[int, Updates]) -> bool:
        """Makes it ready for a step, if the step is small and its adapters fit."""
        if plan.shape.rows > BUCKETS[-1] or not self._place({number: adapters[number] for number in plan.adapters}):
            return False
        is_foreign = np.ones((plan.shape.rows, 1, self._width), np.bool_)
        for number, rows in plan.adapters.items():
            is_foreign[rows, :, self._places[number].start : self._places[number].stop] = False
        self.pooled.is_foreign[: len(is_foreign)].copy_(self._device.staged(is_foreign), non_blocking=True)
        return True

    def _place(self, needed: Mapping[int, Updates]) -> bool:
        if needed.keys() <= self._places.keys():
            return True
        ranks = {number: max(len(down) for down, _ in updates.values()) for number, updates in needed.items()}
        if sum(ranks.values()) > self._width:
            return False
        if self._used + sum(ranks[number] for number in ranks.keys() - self._places.keys()) > self._width:
            self._places.clear()
        for number in ranks.keys() - self._places.keys():
            place = range(self._used, self._used + ranks[number])
            self._copy(needed[number], place)
            self._places[number] = place
        return True

    @property
    def _used(self) -> int:
        return sum(map(len, self._places.values()))

    def _copy(self, updates: Updates, place: range) -> None:
        """Where an adapter lacks a module or has a lower rank, the zeros hide what another left in `ups`."""
        for modules, downs in self.pooled.downs.items():
            downs[:, place.start : place.stop].zero_()
            for module, pooled_down in zip(modules, downs, strict=True):
                if module in updates:
                    down, up = updates[module]
                    pooled_down.narrow(0, place.start, len(down)).copy_(down)
                    self.pooled.ups[module].narrow(1, place.start, len(down)).copy_(up)
