"""Shutdown, and the death of the engine."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import SMALL, ServerProcess, events, eventually, first_choice, refusal


def start(server, pool, tokens, **fields):
    before = server.http.get("/get_load").json()[0]["num_reqs"]
    reply = pool.submit(
        server.http.post, "/v1/completions", json={"prompt": "Hi", "max_tokens": tokens, "min_tokens": tokens} | fields
    )
    eventually(lambda: server.http.get("/get_load").json()[0]["num_reqs"] > before)
    return reply


def test_sigterm_drains_and_leaves_no_child():
    with ServerProcess(SMALL, "--shutdown-timeout", 300) as server, ThreadPoolExecutor() as pool:
        children = eventually(psutil.Process(server.process.pid).children)
        reply = start(server, pool, 400)
        server.process.terminate()
        eventually(lambda: server.http.get("/health").status_code == 503)
        assert refusal(server.http.post("/generate", json={"text": "Hi"}), 503)
        assert first_choice(reply.result())["finish_reason"] == "length"
        assert server.process.wait(60) == 0
    assert children and not any(child.is_running() for child in children)


@pytest.mark.parametrize(("sign", "patience"), [(signal.SIGTERM, 0.2), (signal.SIGINT, 300)])
def test_what_is_not_done_in_time_is_aborted(sign, patience):
    with ServerProcess(SMALL, "--shutdown-timeout", patience) as server, ThreadPoolExecutor() as pool:
        free, constrained = start(server, pool, 8000, stream=True), start(server, pool, 8000, guided_regex="[a-z ]+")
        server.process.send_signal(sign)
        assert events(free.result())[-1]["choices"][0]["finish_reason"] == "abort"
        assert "shutting down" in refusal(constrained.result(), 503)["message"]
        assert server.process.wait(60) == 0
    assert "Traceback" not in "".join(server.stderr)


def test_when_the_engine_dies_clients_hear_it_and_the_exit_is_not_zero():
    faulty = """
import sys
from ferrule.cli import main
from ferrule.runners.cpu.runner import CpuRunner
forward = CpuRunner.forward
CpuRunner.forward = lambda self, chunks: 1 / 0 if chunks[-1].tokens[0] == 13 else forward(self, chunks)
sys.exit(main())
"""
    with ServerProcess(SMALL, program=[sys.executable, "-c", faulty]) as server, ThreadPoolExecutor() as pool:
        bystander = start(server, pool, 8000, stream=True)
        assert (
            "engine has failed" in refusal(server.http.post("/generate", json={"input_ids": [13, 13]}), 503)["message"]
        )
        assert events(bystander.result())[-1]["error"]["code"] == 503
        assert server.http.get("/health").status_code == 503
        assert server.process.wait(60) == 1


@pytest.mark.parametrize("module", ["argparse", "pydantic", "numpy"])
def test_ctrl_c_during_an_import_shows_no_traceback(tiny_model, module):
    program = f"""
import signal, sys
sys.addaudithook(lambda event, about: event == "import" and about[0] == "{module}" and signal.raise_signal(2))
from ferrule.cli import main
sys.exit(main())
"""
    done = subprocess.run(
        [sys.executable, "-c", program, "chat", "--model", tiny_model], capture_output=True, input=b""
    )
    assert done.returncode == 130 and b"Traceback" not in done.stderr


@pytest.mark.full
def test_the_cache_is_sized_to_fit_ulimit_v():
    limited = ["sh", "-c", 'ulimit -v 4000000 && exec "$@"', "-", sys.executable, "-m", "ferrule"]
    with ServerProcess(SMALL, program=limited) as server:
        assert first_choice(server.chat())["message"]["content"]
