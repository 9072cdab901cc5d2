"""Starts and stops the servers that race, on loopback."""

from __future__ import annotations

import compileall
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from urllib.request import urlopen

import ferrule
from ferrule.bench.client import Client


@cache
def _compile_source() -> None:
    """As pip does on install. Under PYTHONDONTWRITEBYTECODE, a checkout would compile its source at every start."""
    compileall.compile_dir(ferrule.__path__[0], quiet=1)


def ferrule_command(model: str, threads: int, flags: Sequence[str] = ()) -> list[str]:
    _compile_source()
    return [sys.executable, "-m", "ferrule", "serve", model, "--threads", str(threads), *flags]


def llama_command(binary: str, gguf: str, threads: int, slots: int = 16, context: int = 32768) -> list[str]:
    return [binary, "-m", gguf, "-t", str(threads), "-np", str(slots), "-c", str(context), "--offline"]


def ik_command(binary: str, gguf: str, threads: int) -> list[str]:
    """With flash attention, and its weights merged and repacked at load."""
    tuning = ["-fa", "on", "-mqkv", "-rtr"]
    return [binary, "-m", gguf, "-t", str(threads), "-np", "16", "-c", "32768", "--jinja", *tuning]


@contextmanager
def running(command: Sequence[str], shows_log: bool = False) -> Iterator[tuple[Client, subprocess.Popen[bytes]]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile() as log:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen([*command, *address], stdout=log, stderr=None if shows_log else log)
        try:
            while not (client := _connect(f"http://127.0.0.1:{port}")):
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} stopped:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.02)
            yield client, process
        finally:
            process.terminate()
            process.wait()


def _connect(url: str) -> Client | None:
    try:
        urlopen(f"{url}/health", timeout=60).close()
        return Client(url)
    except OSError:  # not listening yet, or 503 while it loads
        return None
