"""A data folder on a small disk that really fills up."""

import contextlib
import shutil
import subprocess

import pytest

from tests.server.storage.harness import (
    client_of,
    ended,
    numbered,
    respond,
    results,
    storing,
    submit,
    upload,
    when,
)
from tests.support import refusal

ENDLESS = {"max_tokens": 400, "ignore_eos": True}


@pytest.fixture
def disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "disk", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "ballast", "ab", buffering=0) as ballast:
        while True:
            ballast.write(b"x" * 4096)
    assert shutil.disk_usage(disk).free == 0


def test_cancel_and_delete(tiny_model, disk):
    with storing(tiny_model, disk / "data", {"max_num_seqs": 1}) as server:
        client = client_of(server)
        small, large = (respond(server, metadata={"pad": "a" * size}).json()["id"] for size in (1, 2_000_000))
        whole = ended(client, submit(client, numbered(40, logprobs=True, top_logprobs=20)))
        running = when(client, submit(client, numbered(8000, **ENDLESS)), lambda now: now.status == "in_progress")
        fill(disk)
        assert "disk is full" in refusal(upload(server, 100_000), 507)["message"]
        fill(disk)
        cancelled = client.batches.cancel(running.id)
        assert cancelled.status == "cancelled"
        assert len(results(client, cancelled.output_file_id) + results(client, cancelled.error_file_id)) == 8000
        for response_id in (small, large):
            fill(disk)
            client.responses.delete(response_id)
        for file_id in (whole.output_file_id, cancelled.error_file_id, cancelled.input_file_id):
            fill(disk)
            client.files.delete(file_id)
            assert shutil.disk_usage(disk).free > 0
        assert upload(server, 100_000).is_success


def test_a_server_that_starts_on_a_full_disk_can_delete(tiny_model, disk):
    with storing(tiny_model, disk / "first") as server:
        client = client_of(server)
        batch = ended(client, submit(client, numbered(40, logprobs=True, top_logprobs=20)))
        shutil.copytree(disk / "first", disk / "data", ignore=shutil.ignore_patterns("*-shm", "*-wal"))
    fill(disk)
    with storing(tiny_model, disk / "data") as server:
        client = client_of(server)
        assert len(results(client, batch.output_file_id)) == 40
        fill(disk)
        assert client.files.delete(batch.output_file_id).deleted
