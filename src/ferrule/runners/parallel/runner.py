"""Several ranks, which look like one runner to the engine."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch

from ferrule.core import machine
from ferrule.core.settings import Settings
from ferrule.families.blocks.decoder import Decoder
from ferrule.families.protocol import PagedKv
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.devices import run_shrinking
from ferrule.runners.parallel.adapters import SplitAdapters
from ferrule.runners.parallel.group import rank_devices
from ferrule.runners.parallel.leader import Leader
from ferrule.runners.parallel.pages import SplitPages
from ferrule.runners.parallel.rank import Launch, Loader
from ferrule.runners.parallel.shares import Share
from ferrule.runners.picking import DeviceRow, PicksOnDevice, Question
from ferrule.runners.protocol import Chunk


class SplitRunner:
    """What it does not define is rank 0's own, such as reading the logits of a step."""

    def __init__(self, load: Loader, decoder: Decoder, checkpoint: Checkpoint, settings: Settings) -> None:
        size = settings.tensor_parallel_size
        devices = rank_devices(settings.device, size)
        if devices[0] == "cpu":
            settings = replace(settings, threads=settings.threads or max(1, machine.usable_cores() // size))
        self._shares = [Share(rank, size, decoder) for rank in range(size)]
        checkpoint.weight_files()  # downloaded once, and not by every rank
        self._leader = leader = Leader(
            [Launch(load, checkpoint, replace(settings, device=devices[each.rank]), each) for each in self._shares]
        )
        self.own, self.lost, self.close = leader.own.runner, leader.lost, weakref.finalize(self, leader.close)
        self.close.atexit = False  # the ranks then leave by themselves, and a forked child must not end them

        sizes = leader.run("sizes")
        self.page_count: int = min(each.page_count for each in sizes)
        self.context_length: int = min(each.context_length for each in sizes)
        self.weight_bytes: int = sum(each.weight_bytes for each in sizes)
        self.device, self.threads = ", ".join(dict.fromkeys(devices)), size * self.own.threads
        host = self.own.abilities.adapters
        self._adapters = SplitAdapters(leader, self._shares, host) if host else None
        self.abilities = replace(self.own.abilities, adapters=self._adapters)
        sliding = getattr(self.own, "sliding", {})
        paged = {layer: kv for layer, kv in enumerate(decoder.layer_states) if isinstance(kv, PagedKv)}
        pages = SplitPages(leader, self._shares, [kv for layer, kv in paged.items() if layer not in sliding], False)
        self.page_bytes, self.read_page, self.write_page = pages.page_bytes, pages.read_page, pages.write_page
        self.windows = self.own.windows and self.own.windows._replace(
            store=SplitPages(leader, self._shares, [paged[layer] for layer in sliding], True),
            page_count=min(each.window_pages for each in sizes),
            step_tokens=min(each.window_step_tokens for each in sizes),
        )
        self._place, self._stand_in_room = torch.device(devices[0]), 0
        if hasattr(self.own, "ask"):
            self.ask = partial(_ask, leader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("own"), name)

    def forward(self, chunks: Sequence[Chunk]) -> Any:
        return run_shrinking(self._run, self._adapters.distribute(chunks) if self._adapters else chunks, self._place)

    def _run(self, chunks: Sequence[Chunk]) -> Any:
        if (room := self._leader.own.stand_ins.room_for(chunks)) > self._stand_in_room:
            self._leader.run("reserve_stand_ins", room)
            self._stand_in_room = room
        return self._leader.run("forward", chunks)[0]


def _ask(leader: Leader, hidden: Any, questions: Sequence[Question]) -> Sequence[DeviceRow]:
    """This waits for the step, and a rank may be lost meanwhile."""
    rows = cast(PicksOnDevice, leader.own.runner).ask(hidden, questions)
    leader.require_all()
    return rows
