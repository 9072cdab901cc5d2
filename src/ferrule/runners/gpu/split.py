"""One rank's share on this back end: a narrower decoder, with a sum over the ranks after each block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ferrule.core.settings import Settings
from ferrule.families.protocol import ExpertModules
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.runners.gpu.recorder import GpuRecorder
from ferrule.runners.gpu.runner import GpuRunner
from ferrule.runners.gpu.step import Columns
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.shares import INPUTS
from ferrule.runners.parallel.tensors import cut_tensors


def load_rank(checkpoint: Checkpoint, settings: Settings, group: Group) -> GpuRunner:
    """The embeddings and the head stay whole, so that rank 0 picks tokens without the others."""
    source = cut_tensors(open_tensors(checkpoint), group.share.layer_cuts(), group.share.rank)
    return GpuRunner(_SummedDecoder(group), checkpoint.config, source, settings, group)


class _SummedDecoder:
    """A `families.protocol.Architecture`."""

    def __init__(self, group: Group) -> None:
        self._group, self._decoder = group, group.share.decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def record(self, ops: Any) -> None:
        self._decoder.record(_SummingRecorder(ops, self._group))


class _SummingRecorder:
    def __init__(self, ops: GpuRecorder, group: Group) -> None:
        self._ops, self._group = ops, group
        self._partial = {module for module, cut in group.share.layer_cuts().items() if cut.axis == INPUTS}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def linear(self, source: Columns, modules: Mapping[str, int], out: Columns, **options: Any) -> None:
        if self._partial.isdisjoint(modules):
            self._ops.linear(source, modules, out, **options)
            return
        with self._summed(out, options.get("add", False)):
            self._ops.linear(source, modules, out, **options)

    def add_experts(
        self, source: Columns, router: str, experts: Sequence[ExpertModules], out: Columns, **options: Any
    ) -> None:
        with self._summed(out, adds=True):
            self._ops.add_experts(source, router, experts, out, **options)

    @contextmanager
    def _summed(self, out: Columns, adds: bool) -> Iterator[None]:
        if adds and self._group.share.rank:  # the sum must have what was there before only once
            self._ops.operations.append(lambda step: step[out].zero_())
        yield
        self._ops.operations.append(lambda step: self._group.sum(step[out]))
