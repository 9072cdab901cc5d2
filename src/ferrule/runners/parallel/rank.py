"""What each rank does with its share of the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrule.core.request import Adapter
from ferrule.core.settings import Settings
from ferrule.model.abilities import LowRank
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.devices import failing_one_step
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.shares import Share
from ferrule.runners.parallel.stand_ins import StandIns
from ferrule.runners.protocol import Chunk, PageStore, Runner, StepFailed

Loader = Callable[[Checkpoint, Settings, Group], Runner]


class Sizes(NamedTuple):
    page_count: int
    context_length: int
    weight_bytes: int
    window_pages: int
    window_step_tokens: int


@dataclass(frozen=True)
class Launch:
    load: Loader
    checkpoint: Checkpoint
    settings: Settings
    share: Share


class Rank:
    """Its methods take plain data, since rank 0 sends its own calls to the others."""

    def __init__(self, launch: Launch, group: Group) -> None:
        self.runner = launch.load(launch.checkpoint, launch.settings, group)
        self.stand_ins = StandIns(self.runner, group)
        self._group = group
        self._adapters: dict[bytes, Adapter] = {}

    def answer(self, method: str, arguments: Sequence[object]) -> Any:
        """The call's result, or its StepFailed. After any other fault, this rank may be out of step."""
        try:
            # Only a step has sums, which a fault can leave unmade.
            with nullcontext() if method == "forward" else failing_one_step(self._group.place):
                return getattr(self, method)(*arguments)
        except StepFailed as failure:
            return StepFailed(str(failure))  # its traceback would keep the step's memory

    def sizes(self) -> Sizes:
        runner = self.runner
        windows = (runner.windows.page_count, runner.windows.step_tokens) if runner.windows else (0, 0)
        return Sizes(runner.page_count, runner.context_length, runner.weight_bytes, *windows)

    def reserve_stand_ins(self, size: int) -> None:
        self.stand_ins.reserve(size)

    def forward(self, chunks: Sequence[Chunk]) -> Any:
        """Of a chunk's adapter, only the digest is read. Only rank 0 returns its states."""
        self._group.made.clear()
        own = [replace(each, adapter=self._adapters[each.adapter.digest]) if each.adapter else each for each in chunks]
        try:
            states = self.runner.forward(own)
        except StepFailed:
            if not getattr(self.runner, "has_replayed", False):
                self.stand_ins.finish(chunks)
            raise
        return None if self._group.share.rank else states

    def add_adapter(self, adapter: Adapter, updates: Mapping[str, LowRank]) -> None:
        assert self.runner.abilities.adapters
        self._adapters[adapter.digest] = replace(adapter, weights=self.runner.abilities.adapters.prepare(updates))

    def drop_adapter(self, digest: bytes) -> None:
        self._adapters.pop(digest, None)

    def read_page(self, page: int, slides: bool) -> bytes:
        return self._store(slides).read_page(page)

    def write_page(self, page: int, content: bytes, slides: bool) -> None:
        self._store(slides).write_page(page, memoryview(content))

    def _store(self, slides: bool) -> PageStore:
        return self.runner.windows.store if slides and self.runner.windows else self.runner
