"""Moves a prompt's KV pages from the engine that computed them into another's prefix cache.

The receiver then finds them as it finds any cached prefix. So whatever is missing, for whatever reason, it computes.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ferrule.admission.contract import Contract
from ferrule.admission.gate import Admitted
from ferrule.core.errors import Unavailable, first_line
from ferrule.core.request import Request, Sampling
from ferrule.core.types import Json
from ferrule.engine.pages import PrefixLink, prompt_hashes, root_hash
from ferrule.model.opening import open_checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.serving.service import Service

logger = logging.getLogger("ferrule")
T = TypeVar("T")

LAYOUT_VERSION = 1  # of a page's bytes, in either runner
_PIECE_BYTES = 4 << 20
_SAMPLED_BYTES = 4096  # of each tensor; hashing all would take longer than loading

Puller = Callable[[Json], AsyncIterator[bytes]]


def fingerprint(service: Service) -> str:
    """Equal where pages mean the same: the model, how it is rounded, and the layout."""
    runner, digest = service.model.runner, hashlib.sha256()
    config = {
        name: value
        for name, value in service.model.config.items()
        if name not in ("_name_or_path", "transformers_version")
    }
    layout = [LAYOUT_VERSION, type(runner).__name__, runner.quantization, runner.kv_cache_dtype, runner.page_bytes]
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
        self._engine, self._runner = service.engine, service.model.runner
        self._holds = service.engine.holds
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
            self._engine.call(partial(self._holds.release, ticket))
        except Unavailable:
            return

    async def give(self, wish: Json) -> AsyncIterator[bytes]:
        """The pages that `wish` lists by hash, a few at a time. A wish for none only ends the hold."""
        ticket, wanted = wish["ticket"], [bytes.fromhex(each) for each in wish["pages"]]
        try:
            if wanted and wish["fingerprint"] != self.fingerprint:
                raise ValueError("the prefill worker has another model, quantization or KV layout")
            step = max(1, _PIECE_BYTES // self._runner.page_bytes)
            for first in range(0, len(wanted), step):
                yield await self._on_engine(partial(self._read, ticket, some := wanted[first : first + step]))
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
        size, root = self._runner.page_bytes, root_hash(request.cache_salt)
        hashes = [root, *prompt_hashes(root, request.prompt, self._runner.page_size)]
        done = await self._on_engine(partial(self._holds.hold_cached, ticket, hashes[1:]))
        wish = {"fingerprint": self.fingerprint, "pages": [each.hex() for each in hashes[1 + done :]]}
        async for piece in pull(wish):
            count = len(piece) // size
            if len(piece) % size or done + count >= len(hashes):
                raise ValueError("the pages have the wrong size")
            await self._on_engine(partial(self._write, ticket, request, hashes, range(done, done + count), piece))
            self._pages.labels("received").inc(count)
            done += count
        if done < len(hashes) - 1:
            raise ValueError("the prefill worker sent too few pages")

    def _read(self, ticket: str, hashes: list[bytes]) -> bytes:
        return b"".join(self._runner.read_page(self._holds.page(ticket, digest)) for digest in hashes)

    def _write(self, ticket: str, request: Request, hashes: list[bytes], indexes: range, piece: bytes) -> None:
        size, tokens = self._runner.page_bytes, self._runner.page_size
        for offset, index in enumerate(indexes):
            content = memoryview(piece)[offset * size : (offset + 1) * size]
            own = request.prompt[index * tokens : (index + 1) * tokens]
            fill = partial(self._runner.write_page, content=content)
            self._holds.add(
                ticket, PrefixLink(hashes[index + 1], hashes[index] if index else None, own, request.cache_salt), fill
            )

    async def _on_engine(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._engine.call(work))
