import json
from pathlib import Path

import pytest

from ferrule.cli import main
from ferrule.client import remote
from tests.echo_server import SCHEMA, EchoServer


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setattr(remote, "_TRIES", 2)
    monkeypatch.setattr(remote, "_TRIES_AFTER_BAD_REPLY", 2)
    monkeypatch.setattr(remote, "_BACKOFF", lambda state: 0)
    with EchoServer() as server:
        yield server


@pytest.fixture
def extract(echo, tmp_path, monkeypatch, capfd):
    """Runs the command in this process, beside in.txt with the rows a, b and c. Gives its status and messages."""

    def run(*arguments):
        status = main(["extract", "--schema", "schema.json", "--url", echo.url, *arguments])
        return status, capfd.readouterr().err

    monkeypatch.chdir(tmp_path)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    Path("in.txt").write_text("a\nb\nc\n")
    return run
