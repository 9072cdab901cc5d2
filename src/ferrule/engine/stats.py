"""What the engine tells outsiders of its state."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ferrule.engine.scheduler import Scheduler
from ferrule.engine.sequence import Sequence
from ferrule.engine.windows import Windows


@dataclass(frozen=True, kw_only=True)
class EngineStats:
    """It is read beside the engine's thread, so it may be a step out of date."""

    running: int  # sequences
    waiting: int
    max_running: int
    tokens: int  # in running and waiting sequences
    preemptions: int
    running_adapters: list[str]
    waiting_adapters: list[str]
    page_size: int
    page_count: int
    touched_pages: int  # ever written, and so backed by memory
    usage: float  # the share that requests hold of the KV pages, or of the window's if that is more

    @classmethod
    def of(cls, scheduler: Scheduler[Sequence]) -> EngineStats:
        running, waiting, pages = list(scheduler.running), list(scheduler.waiting), scheduler.pages
        windows = [cache.pages for cache in scheduler.side_caches if isinstance(cache, Windows)]
        return cls(
            running=len(running),
            waiting=len(waiting),
            max_running=scheduler.max_running,
            tokens=sum(len(sequence.tokens) for sequence in running + waiting),
            preemptions=scheduler.preemptions,
            running_adapters=_adapter_names(running),
            waiting_adapters=_adapter_names(waiting),
            page_size=pages.size,
            page_count=pages.count,
            touched_pages=pages.touched,
            usage=max(each.held / each.count for each in (pages, *windows)),
        )


def _adapter_names(sequences: Iterable[Sequence]) -> list[str]:
    return sorted({sequence.request.adapter.name for sequence in sequences if sequence.request.adapter})
