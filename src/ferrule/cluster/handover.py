"""Moves a prompt's KV pages from the engine that computed them into another's prefix cache.

With them go the pages of its last window and the snapshot of its recurrent state, if the model has those.
The receiver then finds them as it finds any cached prefix. So whatever is missing, for whatever reason, it computes.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ferrule.admission.contract import Contract
from ferrule.admission.gate import Admitted
from ferrule.core.errors import Unavailable, first_line
from ferrule.core.request import Request, Sampling
from ferrule.core.types import Json
from ferrule.engine.holds import Holds
from ferrule.engine.pages import PrefixLink, prompt_hashes, root_hash
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.runners.protocol import PageStore
from ferrule.serving.service import Service

logger = logging.getLogger("ferrule")
T = TypeVar("T")

LAYOUT_VERSION = 1  # of a page's bytes, in either runner
_PIECE_BYTES = 4 << 20
_SAMPLED_BYTES = 4096  # of each tensor; hashing all would take longer than loading

Puller = Callable[[Json], AsyncIterator[bytes]]


class _Pool(NamedTuple):
    holds: Holds
    store: PageStore
    needed: Callable[[int], range]  # which pages' entries a prompt of this many tokens needs

    def batches(self, items: list[T]) -> list[list[T]]:
        """As many pages as fill a piece, or one that takes several."""
        step = max(1, _PIECE_BYTES // self.store.page_bytes)
        return [items[first : first + step] for first in range(0, len(items), step)]


def _pools(service: Service) -> dict[str, _Pool]:
    """By their names in a wish, and in the order in which they are sent."""
    runner, scheduler = service.model.runner, service.engine.scheduler
    pools = {"pages": _Pool(scheduler.holds, runner, lambda tokens: range(tokens // runner.page_size))}
    for cache in scheduler.side_caches:
        pools[cache.name] = _Pool(cache.holds, cache.store, cache.needed_by_prompt)
    return pools


def fingerprint(service: Service) -> str:
    """Equal where pages mean the same: the model, how it is rounded, and the layout."""
    runner, digest = service.model.runner, hashlib.sha256()
    config = {
        name: value
        for name, value in service.model.config.items()
        if name not in ("_name_or_path", "transformers_version")
    }
    kind = type(service.model.ranks.own if service.model.ranks else runner)  # ranks join their parts of a page
    layout = [LAYOUT_VERSION, kind.__name__, runner.quantization, runner.kv_cache_dtype]
    layout += [pool.store.page_bytes for pool in _pools(service).values()]
    digest.update(json.dumps([layout, config], sort_keys=True).encode())
    for name, tensor in sorted(
        open_tensors(open_checkpoint(service.settings.model, service.settings.revision)).tensors.items()
    ):
        with tensor.path.open("rb") as file:
            file.seek(tensor.offset)
            digest.update(name.encode() + file.read(min(_SAMPLED_BYTES, tensor.size)))
    return digest.hexdigest()


class Handover:
    """Use it from the event loop. Every hold ends by `release`, or else at its deadline."""

    def __init__(self, service: Service, seconds: float) -> None:
        self.fingerprint = fingerprint(service)
        self.seconds = seconds
        self._engine, self._page_size = service.engine, service.model.runner.page_size
        self._long_after = service.model.runner.abilities.long_after
        self._pools = _pools(service)
        self._deadlines: dict[str, asyncio.TimerHandle] = {}
        self._pages = service.metrics.counter("ferrule_handover_pages", "KV pages handed over.", "direction")
        self._outcomes = service.metrics.counter("ferrule_handovers", "Hand-overs to this worker.", "outcome")

    @property
    def is_holding(self) -> bool:
        return bool(self._deadlines)

    @staticmethod
    async def prefill_only(ticket: str, admitted: Admitted) -> Admitted:
        """The request has been vetted whole. What runs is its prompt, and one token that is thrown away."""
        once = Sampling(max_tokens=1, ignore_eos=True)
        return Admitted(replace(admitted.request, sampling=once, constraint=None, hold_as=ticket), Contract())

    def start_deadline(self, ticket: str) -> None:
        self._deadlines[ticket] = asyncio.get_running_loop().call_later(self.seconds, self.release, ticket)

    def release(self, ticket: str) -> None:
        if deadline := self._deadlines.pop(ticket, None):
            deadline.cancel()
        try:
            for pool in self._pools.values():
                self._engine.call(partial(pool.holds.release, ticket))
        except Unavailable:
            return

    async def give(self, wish: Json) -> AsyncIterator[bytes]:
        """The pages that `wish` lists by hash, a few at a time. A wish for none only ends the hold."""
        ticket = wish["ticket"]
        try:
            for name, pool in self._pools.items():
                wanted = [bytes.fromhex(each) for each in wish.get(name, ())]
                if wanted and wish["fingerprint"] != self.fingerprint:
                    raise ValueError("the prefill worker has another model, quantization or KV layout")
                for some in pool.batches(wanted):
                    content = await self._on_engine(partial(_read, ticket, pool, some))
                    for start in range(0, len(content), _PIECE_BYTES):
                        yield content[start : start + _PIECE_BYTES]
                    self._pages.labels("sent").inc(len(some))
        finally:
            self.release(ticket)

    async def take(self, ticket: str, pull: Puller, admitted: Admitted) -> Admitted:
        """Holds what it receives under `ticket`, until the request has found it."""
        request = admitted.request
        self.start_deadline(ticket)
        try:
            async with asyncio.timeout(self.seconds):
                await self._take(ticket, request, pull)
            self._outcomes.labels("whole").inc()
        except Exception as error:  # each transport has errors of its own
            self._outcomes.labels("failed").inc()
            logger.warning("A hand-over failed, so the prompt is computed here: %s", first_line(error))
        return admitted

    async def _take(self, ticket: str, request: Request, pull: Puller) -> None:
        size, prompt = self._page_size, request.prompt
        hashes = list(prompt_hashes(root_hash(request.cache_salt), prompt, size, self._long_after))

        def link(index: int) -> PrefixLink:
            own = prompt[index * size : (index + 1) * size]
            return PrefixLink(hashes[index], hashes[index - 1] if index else None, own, request.cache_salt)

        wish: Json = {"fingerprint": self.fingerprint}
        awaited: deque[tuple[_Pool, list[PrefixLink]]] = deque()
        for name, pool in self._pools.items():
            needed = pool.needed(len(prompt))
            here = await self._on_engine(partial(pool.holds.hold_cached, ticket, [hashes[index] for index in needed]))
            wish[name] = [hashes[index].hex() for index in needed[here:]]
            awaited += [(pool, some) for some in pool.batches([link(index) for index in needed[here:]])]
        content = bytearray()
        async for piece in pull(wish):
            missing = len(awaited[0][1]) * awaited[0][0].store.page_bytes - len(content) if awaited else 0
            if not missing or len(piece) != min(missing, _PIECE_BYTES):
                raise ValueError("the pages have the wrong size")
            content += piece
            if len(piece) == missing:
                pool, some = awaited.popleft()
                await self._on_engine(partial(_write, ticket, pool, some, memoryview(content)))
                self._pages.labels("received").inc(len(some))
                content = bytearray()
        if awaited:
            raise ValueError("the prefill worker sent too few pages")

    async def _on_engine(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._engine.call(work))


def _read(ticket: str, pool: _Pool, hashes: list[bytes]) -> bytes:
    return b"".join(pool.store.read_page(pool.holds.page(ticket, digest)) for digest in hashes)


def _write(ticket: str, pool: _Pool, prefixes: list[PrefixLink], content: memoryview) -> None:
    size = pool.store.page_bytes
    for index, prefix in enumerate(prefixes):
        pool.holds.add(ticket, prefix, partial(pool.store.write_page, content=content[index * size :][:size]))
