"""Binds the port, loads the model, and serves until told to stop."""

from __future__ import annotations

import asyncio
import errno
import logging
import signal
import socket
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp

from ferrule.core.errors import StartupError
from ferrule.core.settings import ServerSettings, Settings
from ferrule.server.app import create_app
from ferrule.server.banner import Banner, greet
from ferrule.server.connections import Connection, raise_descriptor_limit
from ferrule.serving.job import Cause
from ferrule.serving.service import Service

if TYPE_CHECKING:
    from ferrule.server.tuned_model import TunedModel

LAST_WORDS_SECONDS = 5  # for clients to read their final events
_TICKS_BEFORE_WARMING = 10  # of 0.1 s; a request that is already waiting has the cores first
_MOURNING_SECONDS = 2  # for health checks to see 503 once the engine has died


class Attachment:
    """Another door to the service, which lives and drains with the server."""

    takes_http_work = True

    @property
    def is_busy(self) -> bool:
        return False

    async def start(self, service: Service, app: ASGIApp) -> None: ...

    async def withdraw(self) -> None:
        """Asks for no more requests. Those that still come are served."""

    async def stop(self) -> None: ...


def quiet_config(app: ASGIApp) -> uvicorn.Config:
    return uvicorn.Config(
        app, http=Connection, log_config=None, access_log=False, lifespan="off", ws="none", interface="asgi3"
    )


class _Server(uvicorn.Server):
    def __init__(
        self, service: Service, settings: ServerSettings, attachment: Attachment, tuned: TunedModel | None = None
    ) -> None:
        self._app = create_app(service, settings, attachment.takes_http_work, tuned)
        super().__init__(quiet_config(self._app))
        self._service, self._patience, self._attachment = service, settings.shutdown_timeout, attachment

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._attachment.start(self._service, self._app)
        await super().startup(sockets)
        if self._attachment.takes_http_work:
            self._app.state.batch_worker.wake()
            self._app.state.project_worker.wake()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """SIGTERM lets requests finish. Ctrl-C, or a second signal, aborts them."""
        if sig == signal.SIGINT or self.should_exit:
            self._patience = 0
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        if counter == _TICKS_BEFORE_WARMING and not self._service.model.runner.abilities.pooler:
            self._service.gate.compiler.warm()
        return await super().on_tick(counter) or self._service.engine.stopped.done()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._attachment.withdraw()
        self._service.draining, began = True, time.monotonic()  # from here on, /health and new work get 503
        await self._app.state.batch_worker.stop()
        await self._app.state.project_worker.stop()
        while (self._service.jobs or self._attachment.is_busy) and time.monotonic() - began < self._patience:
            await asyncio.sleep(0.05)
        if self._service.engine.stopped.done():
            await asyncio.sleep(_MOURNING_SECONDS)
        self._service.abort_all(Cause.SHUTDOWN)
        self.config.timeout_graceful_shutdown = LAST_WORDS_SECONDS
        with suppress(TimeoutError):
            await asyncio.wait_for(self._attachment.stop(), LAST_WORDS_SECONDS)
        await super().shutdown(sockets)


def serve(settings: Settings, server_settings: ServerSettings, attachment: Attachment | None = None) -> int:
    with bind(server_settings) as listener:  # first, so that a busy port is reported before a long download
        return run_service(settings, server_settings, listener, attachment or Attachment())


def run_service(
    settings: Settings, server_settings: ServerSettings, listener: socket.socket | None, attachment: Attachment
) -> int:
    start_logging()
    with ExitStack() as stack:
        service, tuned = _open(settings, server_settings, stack)
        service.log.notify_on_stderr()
        server = _Server(service, server_settings, attachment, tuned)
        if listener:
            listen(listener)
            greet(Banner.of(service, server_settings), listener, attachment.takes_http_work)
        server.run([listener] if listener else [])
    return 1 if service.engine.stopped.result() else 0


def _open(settings: Settings, server_settings: ServerSettings, stack: ExitStack) -> tuple[Service, TunedModel | None]:
    if not server_settings.tuned:
        return stack.enter_context(closing(Service(settings))), None
    # These bring all of extraction, which another server's start need not wait for.
    from ferrule.extraction.folder import read_tuned
    from ferrule.server.tuned_model import TunedModel

    folder = read_tuned(server_settings.tuned)
    service = stack.enter_context(closing(Service(replace(settings, served_model_name=None))))  # it names the tuned one
    tuned = TunedModel(service, folder, settings.served_model_name, server_settings.encoder)
    return service, stack.enter_context(closing(tuned))


def start_logging() -> None:
    logging.basicConfig(format="[%(asctime)s] %(message)s", datefmt="%Y-%m-%d %H:%M:%S")


def bind(settings: ServerSettings) -> socket.socket:
    raise_descriptor_limit()
    host, port = settings.host, settings.port
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise _unusable(host, port, error) from None
    return listener


def listen(listener: socket.socket) -> None:
    try:
        listener.listen(2048)
    except OSError as error:  # another server bound the port while this one was loading
        host, port, *_ = listener.getsockname()
        raise _unusable(host, port, error) from None


def _unusable(host: str, port: int, error: Exception) -> StartupError:
    if getattr(error, "errno", None) == errno.EADDRINUSE:
        return StartupError(f"Port {port} on {host} is in use; stop what listens there, or choose another --port.")
    return StartupError(f"Cannot listen on {host}:{port} ({error}); choose another --host or --port.")
