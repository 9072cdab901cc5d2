"""LoRA over several ranks. An update is cut as its layer is, so it needs no sum of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from weakref import WeakSet

from ferrule.core.request import Adapter
from ferrule.model.abilities import AdapterHost, LowRank
from ferrule.model.tensors.names import text_model_name
from ferrule.runners.parallel.leader import Leader
from ferrule.runners.parallel.shares import INPUTS, Cut, Share
from ferrule.runners.protocol import Chunk, StepFailed


class SplitAdapters:
    def __init__(self, leader: Leader, shares: Sequence[Share], own: AdapterHost) -> None:
        self._leader = leader
        self._cuts = [share.layer_cuts() for share in shares]
        self._in_use: WeakSet[Adapter] = WeakSet()
        self._sent: set[bytes] = set()
        self.shapes = {
            name: _whole_shape(shape, self._cuts[0].get(text_model_name(name))) for name, shape in own.shapes.items()
        }

    def prepare(self, updates: Mapping[str, LowRank]) -> Mapping[str, LowRank]:
        """A step may be under way, so the ranks get nothing until one needs it."""
        return updates

    def distribute(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        """Brings the ranks' adapters up to date, and returns the chunks without their weights."""
        needed = {chunk.adapter: replace(chunk.adapter, weights=None) for chunk in chunks if chunk.adapter}
        self._in_use.update(needed)
        for digest in self._sent - {adapter.digest for adapter in self._in_use}:
            self._leader.run("drop_adapter", digest)
            self._sent.remove(digest)
        for adapter, bare in needed.items():
            if adapter.digest not in self._sent:
                try:
                    self._leader.run_each("add_adapter", [(bare, _cut(adapter.weights, cuts)) for cuts in self._cuts])
                except StepFailed:
                    self._leader.run("drop_adapter", adapter.digest)  # some had room for it
                    raise
                self._sent.add(adapter.digest)
        return [replace(chunk, adapter=needed[chunk.adapter]) if chunk.adapter else chunk for chunk in chunks]


def _whole_shape(shape: tuple[int, int], cut: Cut | None) -> tuple[int, int]:
    if cut is None:
        return shape
    return (shape[0], cut.whole) if cut.axis == INPUTS else (cut.whole, shape[1])


def _cut(updates: Mapping[str, LowRank], cuts: Mapping[str, Cut]) -> dict[str, LowRank]:
    own = dict(updates)
    for name, (down, up) in updates.items():
        if cut := cuts.get(text_model_name(name)):
            own[name] = LowRank(down[:, cut.kept], up) if cut.axis == INPUTS else LowRank(down, up[cut.kept])
    return own
