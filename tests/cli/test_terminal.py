"""`ferrule chat`, `ferrule bench`, `--help` and the banner."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

from tests.support import SMALL, ServerProcess, eventually, run_cli

CHAT = [sys.executable, "-m", "ferrule", "chat", "--temperature", "0"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_chat_keeps_the_conversation_until_it_is_cleared(server, tmp_path, is_remote):
    (tmp_path / "schema.json").write_text('{"type": "string", "x-quote": true, "pattern": "^[0-9]{3}$"}')
    where = ["--url", f"{server.url}/v1"] if is_remote else ["--model", SMALL]
    lines = "It is 123.\nWhat was it?\n/clear\nWhat was it?\nNow 456.\n"
    done = subprocess.run(
        [*CHAT, *where, "--schema", tmp_path / "schema.json"], input=lines, capture_output=True, text=True
    )
    assert done.stdout.split() == ['"123"', '"123"', '"456"'] and "no span" in done.stderr and done.returncode == 1


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(server, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string", "minLength": 5000}')
    ours, theirs = pty.openpty()
    command = [*CHAT, "--url", server.url, "--schema", tmp_path / "schema.json"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as process:
        os.write(ours, b"Tell a story.\n")
        eventually(lambda: server.load()[0])
        process.send_signal(signal.SIGINT)
        server.wait_until_idle()
        os.write(ours, b"/exit\n")
        assert "[stopped" in process.communicate(timeout=60)[0] and process.returncode == 0
    os.close(ours)
    os.close(theirs)


def test_bench(server):
    before = server.metric("sglang:num_requests_total")
    done = run_cli("bench", server.url, "--only", "extract1,decode1", "--rounds", 1, "--json")
    extraction, decoding = map(json.loads, done.stdout.splitlines())
    assert extraction["fields_right"] > 0.3 and decoding["unit"] == "tok/s" and decoding["rate"] > 0
    assert server.metric("sglang:num_requests_total") == before + 6
    assert "does not serve other" in run_cli("bench", server.url, "--model", "other").stderr


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ferrule", "--help"], capture_output=True, text=True
    )
    assert "extract" in done.stdout and not re.search(r"numpy|pydantic|asyncio|httpx|_native", done.stderr)


def test_the_banners_request_can_be_pasted(tiny_model):
    with ServerProcess(tiny_model, "--threads", 2, env={"FERRULE_API_KEY": "secret"}) as server:
        command = eventually(lambda: re.search("Try: (.*)", "".join(server.stderr)))[1]
        reply = subprocess.run(command, shell=True, capture_output=True, env=os.environ | {"FERRULE_API_KEY": "secret"})
    assert json.loads(reply.stdout)["choices"][0]["message"]["content"] in ("yes", "no")
    assert (
        re.search(r"on 2 threads\n\d+ MB of weights, and up to", banner := "".join(server.stderr))
        and "secret" not in banner
    )
