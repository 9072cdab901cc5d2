"""Runs the examples of each page and of the last release as they stand. In this namespace, port 8000 is ours."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
import soundfile

from ferrule.model.checkpoint import Checkpoint
from tests.isolated.fleet import started
from tests.pictures import disc
from tests.support import SMALL, eventually, random_adapter
from tests.surface.shown import PAGES, programs
from tests.surface.test_released import RELEASED

# scripts/check-packages installs, and scripts/test is what runs this.
RUN_BY_CI = ('pip install ".[tune]"', 'pip install ".[documents]"', "pip install .", "scripts/test")
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def starts_a_server(text):
    return re.search(r"^ferrule serve|start\.sh", text)


def examples(page):
    """The page's own, and then those that it had in the last release and has no more, each after its server."""
    blocks, server = programs(page) if page.exists() else [], None
    for block in RELEASED["programs"].get(str(page), ()):
        server = block if starts_a_server(block[1]) else server
        if block not in blocks:
            running = next((each for each in reversed(blocks) if starts_a_server(each[1])), None)
            blocks += [block] if server in (None, block, running) else [server, block]
    return blocks


def lists_a_model():
    try:
        return httpx.get("http://127.0.0.1:8000/v1/models").json()["data"]
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    for name in ("examples", "benchmarks"):
        shutil.copytree(name, folder / name)
    random_adapter(folder / "my-adapter", Checkpoint(SMALL).folder, target_modules=["q_proj"])
    disc("red").save(folder / "photo.png")
    soundfile.write(folder / "recording.wav", np.zeros(8000), 16000)
    return folder


@pytest.mark.parametrize("page", dict.fromkeys([*PAGES, *map(Path, RELEASED["programs"])]), ids=str)
def test_examples(page, folder, monkeypatch):
    blocks = examples(page)
    monkeypatch.chdir(folder)
    Path("tickets.jsonl").unlink(missing_ok=True)
    printed = None
    with ExitStack() as server:
        for kind, text in blocks:
            if kind == "json":
                keys = json.loads(text).keys() - {"confidence", "calibrated", "review", "fields", "values", "text"}
                assert keys in ({"error"}, {"row", "status", "input", "data"})
            elif kind == "jsonl":  # what the command before it prints
                assert printed == text
            elif starts_a_server(text):
                server.close()
                server.enter_context(started("bash", "-c", f"exec env {text}", env=ENVIRONMENT))
                eventually(lists_a_model, 180)
            elif text.strip() not in RUN_BY_CI:
                # A benchmark takes minutes and needs its peers, so it only has to take its flags.
                text = f"{text.strip()} --help" if text.startswith("python -m benchmarks") else text
                text = text.replace("ferrule tune ", "ferrule tune --minutes 0.7 ")  # and tuning only has to run
                program = {"python": [sys.executable, "-c"], "sh": ["bash", "-ec"]}[kind]
                done = subprocess.run([*program, text], capture_output=True, text=True, env=os.environ | ENVIRONMENT)
                assert done.returncode == 0 and "Failure" not in done.stdout, (text, done.stdout, done.stderr)
                printed = done.stdout


@pytest.mark.parametrize("page", [*PAGES, Path("CHANGELOG.md")], ids=str)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        content = (page.parent / target if target else page).read_bytes().decode(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", content, re.MULTILINE)
        ]
        assert not anchor or anchor in headings, (target, anchor)
