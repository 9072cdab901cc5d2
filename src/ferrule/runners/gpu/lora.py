"""Gives each LoRA adapter a number, by which a plan names it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass

from ferrule.model.abilities import LowRank
from ferrule.runners.devices import memory_for_adapter
from ferrule.runners.gpu.program import Program


@dataclass(frozen=True, eq=False)
class LoadedAdapter:
    """Its weights stay on the device for as long as anything holds this."""

    number: int


class Adapters:
    def __init__(self, program: Program) -> None:
        self.shapes = program.recorded.adaptable
        self._program = program
        self._numbers = itertools.count()

    def prepare(self, updates: Mapping[str, LowRank]) -> LoadedAdapter:
        adapter = LoadedAdapter(next(self._numbers))
        with self._program.device.in_use(), memory_for_adapter():
            self._program.add_adapter(adapter.number, updates)
        weakref.finalize(adapter, self._program.drop_adapter, adapter.number)
        return adapter
