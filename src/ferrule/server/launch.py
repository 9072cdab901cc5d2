"""Binds the port, loads the model, and serves until told to stop."""

from __future__ import annotations

import asyncio
import errno
import logging
import signal
import socket
import sys
import time
from types import FrameType

import uvicorn

from ferrule.config import ServerSettings, Settings
from ferrule.errors import StartupError
from ferrule.job import Cause
from ferrule.server.app import create_app
from ferrule.service import Service

_LAST_WORDS_SECONDS = 5  # for clients to read their final events
_TICKS_BEFORE_WARMING = 10  # of 0.1 s; a request that is already waiting has the cores first
_MOURNING_SECONDS = 2  # for health checks to see 503 once the engine has died


class _Server(uvicorn.Server):
    def __init__(self, service: Service, settings: ServerSettings) -> None:
        super().__init__(
            uvicorn.Config(create_app(service, settings), log_config=None, access_log=False, lifespan="off", ws="none")
        )
        self._service, self._patience = service, settings.shutdown_timeout

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """SIGTERM lets requests finish. Ctrl-C, or a second signal, aborts them."""
        if sig == signal.SIGINT or self.should_exit:
            self._patience = 0
        self.should_exit = self._service.draining = True

    async def on_tick(self, counter: int) -> bool:
        if counter == _TICKS_BEFORE_WARMING and not self._service.model.runner.abilities.pooler:
            self._service.gate.compiler.warm()
        return await super().on_tick(counter) or self._service.engine.stopped.done()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        began = time.monotonic()
        while (
            self._service.jobs and time.monotonic() - began < self._patience
        ):  # meanwhile /health and new work get 503
            await asyncio.sleep(0.05)
        if self._service.engine.stopped.done():
            await asyncio.sleep(_MOURNING_SECONDS)
        self._service.abort_all(Cause.SHUTDOWN)
        self.config.timeout_graceful_shutdown = _LAST_WORDS_SECONDS
        await super().shutdown(sockets)


def serve(settings: Settings, server_settings: ServerSettings) -> int:
    logging.basicConfig(format="[%(asctime)s] %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    # First, so that a busy port is reported before a long download.
    with _bind(server_settings.host, server_settings.port) as listener:
        service = Service(settings)
        try:
            service.log.notify_on_stderr()
            server = _Server(service, server_settings)
            _listen(listener)
            _greet(service, listener)
            server.run([listener])
        finally:
            service.close()
    return 1 if service.engine.stopped.result() else 0


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise _unusable(host, port, error) from None
    return listener


def _listen(listener: socket.socket) -> None:
    try:
        listener.listen(2048)
    except OSError as error:  # another server bound the port while this one was loading
        host, port, *_ = listener.getsockname()
        raise _unusable(host, port, error) from None


def _unusable(host: str, port: int, error: Exception) -> StartupError:
    if getattr(error, "errno", None) == errno.EADDRINUSE:
        return StartupError(f"Port {port} on {host} is in use; stop what listens there, or choose another --port.")
    return StartupError(f"Cannot listen on {host}:{port} ({error}); choose another --host or --port.")


def _greet(service: Service, listener: socket.socket) -> None:
    runner, (host, port, *_) = service.model.runner, listener.getsockname()
    print(
        f"{service.settings.name}: {runner.weight_bytes / 1e6:,.0f} MB of weights, context {runner.context_length}, "
        f"KV cache for {runner.page_count * runner.page_size:,} tokens, {runner.kernel} on {runner.threads} threads\n"
        f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}",
        file=sys.stderr,
        flush=True,
    )
