"""One replica's process: a whole server, which hears the front instead of a port."""

from __future__ import annotations

import asyncio
import os
import pickle
import signal
import sys
import threading
from functools import partial

from starlette.types import ASGIApp

from ferrule.cluster import link
from ferrule.core.errors import FerruleError
from ferrule.core.settings import ServerSettings
from ferrule.server.banner import Banner
from ferrule.server.launch import Attachment, run_service
from ferrule.serving.service import Service

_BACKLOG = 4096


class _FrontLink(Attachment):
    def __init__(self, address: str, report: int, settings: ServerSettings) -> None:
        self._address, self._report, self._settings = address, report, settings
        self._answering: set[asyncio.Task[None]] = set()

    async def start(self, service: Service, app: ASGIApp) -> None:
        self._server = await asyncio.start_unix_server(partial(self._accept, app), self._address, backlog=_BACKLOG)
        _tell(self._report, Banner.of(service, self._settings))

    async def stop(self) -> None:
        if self._answering:
            await asyncio.wait(self._answering)

    def _accept(self, app: ASGIApp, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._answering.add(task := asyncio.create_task(link.answer(app, reader, writer)))
        task.add_done_callback(self._answering.discard)


def _tell(report: int, outcome: Banner | FerruleError) -> None:
    with open(report, "wb") as pipe:
        pickle.dump(outcome, pipe)


def _leave_with_the_front() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> int:
    settings, server_settings, cores, address, report = pickle.load(sys.stdin.buffer)
    if cores:
        os.sched_setaffinity(0, cores)
    threading.Thread(target=_leave_with_the_front, daemon=True).start()
    try:
        return run_service(settings, server_settings, None, _FrontLink(address, report, server_settings))
    except FerruleError as error:
        _tell(report, error)
    except KeyboardInterrupt:
        pass
    return 1


if __name__ == "__main__":
    raise SystemExit(main())
