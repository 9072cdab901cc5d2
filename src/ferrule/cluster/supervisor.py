"""Starts the replicas, each on its own cores or GPU, and starts one again when it dies."""

from __future__ import annotations

import asyncio
import logging
import os
import pickle
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from ferrule.cluster import link
from ferrule.core import machine
from ferrule.core.errors import FerruleError, StartupError
from ferrule.core.settings import ServerSettings, Settings
from ferrule.runners.sizing import GPU_SHARERS
from ferrule.server.banner import Banner

logger = logging.getLogger("ferrule")

_LONGEST_PAUSE = 30
_PING_SECONDS, _ANSWER_SECONDS, _ROUNDS_BEFORE_KILLING = 0.5, 2, 30


class Replica:
    def __init__(self, rank: int, folder: Path, settings: Settings, server_settings: ServerSettings) -> None:
        self.rank, self.address = rank, str(folder / f"{rank}.socket")
        self.is_live = False
        self.stalled = asyncio.Event()  # set while it lives and does not answer
        self.queued_tokens = self.restarts = 0
        self._process: asyncio.subprocess.Process | None = None
        self._is_leaving = False
        count, processes = settings.data_parallel_size, settings.tensor_parallel_size
        threads = settings.threads or max(1, machine.usable_cores() // (count * processes))
        own = replace(settings, data_parallel_rank=rank, threads=threads)
        self._launch = own, server_settings, machine.share_of_cores(rank, count, threads * processes), self.address
        self._environment = os.environ | _own_gpus(rank, settings)

    @property
    def is_up(self) -> bool:
        return self.is_live and not self.stalled.is_set()

    async def start(self) -> Banner:
        report, their_end = os.pipe()
        with open(report, "rb") as pipe:
            try:
                self._process = process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "ferrule.cluster.replica"),
                    stdin=asyncio.subprocess.PIPE,
                    pass_fds=[their_end],
                    env=self._environment,
                    start_new_session=True,  # or Ctrl-C would reach it twice
                )
            finally:
                os.close(their_end)
            assert process.stdin
            process.stdin.write(pickle.dumps((*self._launch, their_end)))
            reader = asyncio.StreamReader()
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe
            )
            try:
                told = await reader.read()
            finally:
                transport.close()
        outcome: Banner | FerruleError = (
            pickle.loads(told) if told else StartupError(f"Replica {self.rank} died as it started.")
        )
        if isinstance(outcome, FerruleError):
            await process.wait()
            raise outcome
        return outcome

    async def keep_alive(self, restore: Callable[[Replica], Awaitable[None]]) -> None:
        """Returns once it has ended at our request. `restore` must make it live."""
        pause = 0.5
        while True:
            assert self._process
            status, self.is_live = await self._process.wait(), False
            if self._is_leaving:
                return
            logger.warning("Replica %d ended with status %d, and is started again.", self.rank, status)
            await asyncio.sleep(pause)
            try:
                if not self._is_leaving:
                    await self.start()
                    await restore(self)
                    self.restarts, pause = self.restarts + 1, 0.5
            except (FerruleError, OSError) as error:
                logger.warning("Replica %d did not start: %s", self.rank, error)
                pause = min(2 * pause, _LONGEST_PAUSE)

    async def watch(self) -> None:
        """Notices when it stops answering. If that lasts, kills it, so that it is started again."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            if not self.is_live:
                continue
            ping = asyncio.create_task(self._ping())
            try:
                # Counted in rounds, so that time for which the front itself was suspended is not held against it.
                for _ in range(_ROUNDS_BEFORE_KILLING):
                    if (await asyncio.wait([ping], timeout=_ANSWER_SECONDS))[0]:
                        break
                    self.stalled.set()
                else:
                    logger.warning("Replica %d does not answer, and is killed.", self.rank)
                    self.is_live = False  # its socket closes before its exit is reported
                    self._send(signal.SIGKILL)
                    await ping
            finally:
                ping.cancel()
                self.stalled.clear()

    async def _ping(self) -> None:
        scope = {"type": "http", "method": "GET", "path": "/health", "headers": [], "query_string": b""}
        with suppress(link.Lost):
            await link.whole_reply(self.address, link.RelayedRequest(scope | {"scheme": "http"}, b""))

    def signal(self, number: int) -> None:
        self._is_leaving = True
        self._send(number)

    def _send(self, number: int) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(number)

    async def wait(self) -> None:
        if self._process:
            await self._process.wait()


def _own_gpus(rank: int, settings: Settings) -> dict[str, str]:
    if settings.device not in ("auto", "cpu", "cuda"):
        raise StartupError(f"--device {settings.device} is one device; choose the replicas' by CUDA_VISIBLE_DEVICES.")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = list(map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*")))))) if listed is None else listed.split(",")
    if not gpus:  # WSL has no file for each, so all replicas take the same ones
        return {GPU_SHARERS: str(settings.data_parallel_size)}
    each = settings.tensor_parallel_size
    places = list(islice(cycle(gpus), settings.data_parallel_size * each))
    own = dict.fromkeys(places[rank * each : (rank + 1) * each])
    return {"CUDA_VISIBLE_DEVICES": ",".join(own), GPU_SHARERS: str(max(map(places.count, own)))}
