"""`ferrule serve --data-parallel-size N`"""

from __future__ import annotations

import asyncio
import signal
import socket
import tempfile
from dataclasses import replace
from pathlib import Path
from types import FrameType

import uvicorn

from ferrule.cluster.front import Front
from ferrule.cluster.supervisor import Replica
from ferrule.core.settings import ServerSettings, Settings
from ferrule.server.banner import greet
from ferrule.server.launch import LAST_WORDS_SECONDS, bind, listen, quiet_config, start_logging


class _Server(uvicorn.Server):
    def __init__(self, front: Front, replicas: list[Replica]) -> None:
        super().__init__(quiet_config(front))
        self._replicas = replicas

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        for replica in self._replicas:
            replica.signal(sig)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The port stays open while the replicas drain."""
        for replica in self._replicas:
            await replica.wait()
        self.config.timeout_graceful_shutdown = LAST_WORDS_SECONDS
        await super().shutdown(sockets)


def serve_replicas(settings: Settings, server_settings: ServerSettings) -> int:
    start_logging()
    with bind(server_settings) as listener, tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
        replicas = [
            Replica(rank, Path(folder), settings, server_settings) for rank in range(settings.data_parallel_size)
        ]
        asyncio.run(_serve(replicas, listener))
    return 0


async def _serve(replicas: list[Replica], listener: socket.socket) -> None:
    front, keepers = Front(replicas), []
    try:
        # The first alone downloads and packs the weights, which the others then map.
        banner = await replicas[0].start()
        await asyncio.gather(*(each.start() for each in replicas[1:]))
        for replica in replicas:
            await front.restore(replica)
            keepers += [asyncio.create_task(replica.keep_alive(front.restore)), asyncio.create_task(replica.watch())]
        listen(listener)
        greet(replace(banner, model=f"{len(replicas)} replicas, each with {banner.model}"), listener)
        await _Server(front, replicas).serve([listener])
    finally:
        for keeper in keepers:
            keeper.cancel()
        for replica in replicas:
            replica.signal(signal.SIGINT)
        for replica in replicas:
            await replica.wait()
