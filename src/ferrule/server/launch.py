"""Binds the port, loads the model, and serves until told to stop."""

from __future__ import annotations

import errno
import logging
import socket
import sys

import uvicorn

from ferrule.config import Settings
from ferrule.errors import StartupError
from ferrule.server.app import create_app
from ferrule.service import Service


def serve(settings: Settings, host: str, port: int) -> int:
    logging.basicConfig(format="[%(asctime)s] %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    with _bind(host, port) as listener:  # first, so that a busy port is reported before a long download
        service = Service(settings)
        try:
            config = uvicorn.Config(create_app(service), log_config=None, access_log=False, timeout_graceful_shutdown=5)
            _listen(listener)
            service.gate.compiler.warm()
            _greet(service, listener)
            uvicorn.Server(config).run([listener])
        finally:
            service.close()
    return 0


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
