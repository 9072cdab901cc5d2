import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

import httpx

from tests.support import SMALL, Client, ServerProcess, eventually

HOSTS = ["DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Frontend(Client):
    def __init__(self, port):
        self.address = ("127.0.0.1", port)
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120)

    def complete(self, **fields):
        return super().complete(model=SMALL, **fields)

    def chat(self, text="Describe a lighthouse.", **fields):
        return super().chat(text, model=SMALL, **fields)

    def wait_until_ready(self):
        def answers():
            try:
                return self.chat(max_tokens=1).status_code == 200
            except httpx.TransportError:
                return False

        eventually(answers, 120)


@contextmanager
def started(*command, env=None):
    process = subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}))
    try:
        yield process
    finally:
        process.terminate()
        process.wait(90)


@contextmanager
def fleet(*workers, model=SMALL):
    """Dynamo's own frontend, and a worker for each list of flags."""
    with ExitStack() as stack:
        environment = dict.fromkeys(HOSTS, "127.0.0.1") | {"DYN_DISCOVERY_BACKEND": "file", "DYN_LOG": "error"}
        environment |= {"DYN_FILE_KV": stack.enter_context(tempfile.TemporaryDirectory())}
        environment |= {"DYN_HTTP_PRE_COMMIT_ERROR_PEEK_MS": "15000"}
        port = free_port()
        flags = [
            "--http-host",
            "127.0.0.1",
            "--http-port",
            port,
            "--router-mode",
            "kv" if len(workers) > 1 else "round-robin",
        ]
        stack.enter_context(started(sys.executable, "-m", "dynamo.frontend", *flags, env=environment))
        frontend, common = Frontend(port), [model, "--served-model-name", SMALL, "--threads", 1]
        frontend.workers = [
            stack.enter_context(ServerProcess(*common, *each, env=environment, command="worker")) for each in workers
        ]
        for worker in frontend.workers:
            eventually(lambda: "Joined" in "".join(worker.stderr))  # noqa: B023
        frontend.wait_until_ready()
        yield frontend
