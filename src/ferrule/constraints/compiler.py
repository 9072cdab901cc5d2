"""Compiles each constraint once, in a child process, and has finished answers checked in another."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass

from cachetools import LRUCache

from ferrule.constraints import backends
from ferrule.constraints.backends import Translation
from ferrule.constraints.child import Overdue
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.pool import ProcessPool
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core import machine
from ferrule.model.pieces import Pieces

_FEWEST_CHILDREN, _MOST_COMPILERS = 2, 4  # of two, one can be left to finish a slow call
_CACHED_ENTRIES = 128
_CACHED_BYTES = 64 << 20
_BYTES_PER_CHARACTER = 40  # of source and grammar text: a rough measure of what a compiled constraint holds
_OVERDUE_SECONDS = 60


@dataclass(frozen=True)
class _Entry:
    outcome: Compiled | ConstraintError
    size: int
    expires: float


def _share_of_cache(entry: _Entry) -> int:
    return min(max(entry.size, _CACHED_BYTES // _CACHED_ENTRIES), _CACHED_BYTES)


class Compiler:
    """Use it from one event loop."""

    def __init__(self, pieces: Pieces, backend: str, seconds: float) -> None:
        backends.require_installed(backend)
        self.on_compiled: Callable[[str, float], None] = lambda outcome, seconds: None
        self._pieces = pieces
        self._names = {"auto": ["guidance"], "none": []}.get(backend, [backend])
        if backend == "auto" and backends.is_installed("xgrammar"):
            self._names.append("xgrammar")
        plain = Pieces(pieces.pieces, pieces.special_ids, pieces.eos_ids, pieces.model_size)
        compilers = min(max(machine.usable_cores(), _FEWEST_CHILDREN), _MOST_COMPILERS)
        self._compilers = {name: ProcessPool(compilers, seconds, (name, plain)) for name in self._names}
        self._checkers = ProcessPool(_FEWEST_CHILDREN, seconds, (None, Pieces([], frozenset(), (), 0)))
        self._backends: dict[str, backends.Backend] = {}
        self._opening = threading.Lock()
        self._cache = LRUCache[Spec, _Entry](_CACHED_BYTES, _share_of_cache)
        self._under_way: dict[Spec, tuple[asyncio.Task[_Entry], set[object]]] = {}

    def warm(self) -> None:
        """Starts what the first constrained request would otherwise wait for."""
        for name in self._names[:1]:
            self._compilers[name].warm()
            self._checkers.warm()
            if name not in self._backends:
                threading.Thread(target=self._open, args=[name], daemon=True).start()

    def close(self) -> None:
        for pool in (*self._compilers.values(), self._checkers):
            pool.close()

    async def compile(self, spec: Spec) -> Compiled:
        entry = self._cache.get(spec)
        if not entry or entry.expires <= time.monotonic():
            entry = await self._wait_for(spec)
        if isinstance(entry.outcome, ConstraintError):
            raise copy(entry.outcome)
        return entry.outcome

    async def check(self, spec: Spec, text: str, backend: str) -> None:
        needs_backend = spec.kind == "grammar" or (spec.kind == "tags" and '"grammar"' in spec.source)
        pool = self._compilers[backend] if needs_backend else self._checkers
        await pool.call("check", spec, text, characters=len(text))

    async def _wait_for(self, spec: Spec) -> _Entry:
        if spec not in self._under_way:
            self._under_way[spec] = asyncio.create_task(self._compile_and_remember(spec)), set()
        task, waiters = self._under_way[spec]
        waiters.add(waiter := object())
        try:
            return await asyncio.shield(task)
        finally:
            waiters.remove(waiter)
            if not waiters:
                task.cancel()
                del self._under_way[spec]

    async def _compile_and_remember(self, spec: Spec) -> _Entry:
        started, outcome = time.monotonic(), "compiled"
        try:
            compiled = await self._compile(spec)
            grammar = compiled.translation.grammar
            length = len(spec.source) + (len(grammar) if isinstance(grammar, str) else 100_000)
            entry = _Entry(compiled, length * _BYTES_PER_CHARACTER, math.inf)
        except ConstraintError as error:
            outcome = "overdue" if isinstance(error, Overdue) else "refused"
            expires = time.monotonic() + _OVERDUE_SECONDS if isinstance(error, Overdue) else math.inf
            entry = _Entry(copy(error), len(spec.source), expires)
        self.on_compiled(outcome, time.monotonic() - started)
        if spec.quotable is None:  # one for a single text would push out those that come again
            self._cache[spec] = entry
        return entry

    async def _compile(self, spec: Spec) -> Compiled:
        if not self._names:
            raise ConstraintError("this server runs with --grammar-backend none")
        self.warm()
        try:
            return await self._compile_with(self._names[0], spec)
        except ConstraintError as error:
            # Only where llguidance itself gave up, and never for a schema, which xgrammar under-enforces.
            if len(self._names) > 1 and spec.kind in ("regex", "grammar") and str(error).startswith("llguidance:"):
                with suppress(ConstraintError):
                    return await self._compile_with(self._names[1], spec)
            raise

    async def _compile_with(self, name: str, spec: Spec) -> Compiled:
        characters = len(spec.source) + sum(map(len, spec.quotable or ()))
        translated = await self._compilers[name].call("compile", spec, characters=characters)
        try:
            return await asyncio.to_thread(self._load, spec, *translated)
        except RecursionError:
            raise ConstraintError("it is nested too deeply") from None

    def _open(self, name: str) -> backends.Backend:
        with self._opening:
            if name not in self._backends:
                self._backends[name] = backends.open_backend(name, self._pieces)
            return self._backends[name]

    def _load(self, spec: Spec, translation: Translation, seconds_to_start: float) -> Compiled:
        new_matcher = self._open(translation.backend).load(translation.grammar)
        return Compiled.of(spec, translation, new_matcher, self._pieces, seconds_to_start)
