import errno
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import openai
import pytest

from ferrule.core.settings import ServerSettings
from ferrule.server.batching import worker
from ferrule.server.storage.folder import DATABASE, DataFolder, StorageError
from tests.server.storage.harness import CATS, client_of, ended, ids_in, numbered, results, storing, submit, when
from tests.support import events, eventually, first_choice, refusal

FIXTURE = Path(__file__).with_name("format-1")
ASK = {"input": "Hi", "max_output_tokens": 2} | CATS
READS = ["/v1/files", "/v1/files/x", "/v1/files/x/content", "/v1/batches", "/v1/batches/x", "/v1/responses/x"]
READS += ["/v1/chat/completions/x"]


def respond(server, headers=None, **fields):
    return server.http.post("/v1/responses", json=ASK | fields, headers=headers)


def upload(server, size):
    return server.http.post("/v1/files", data={"purpose": "batch"}, files={"file": b"a" * size})


def state_of(server):
    return server._server.config.app.state


def change(folder, *statements):
    with closing(sqlite3.connect(folder / DATABASE)) as db:
        db.executescript(";".join(statements))


def test_format_1_opens_and_its_batches_go_on(tiny_model, tmp_path):
    """The fixture is from a server that was killed during one batch, with a second yet to be read."""
    with storing(tiny_model, shutil.copytree(FIXTURE, tmp_path / "data")) as server:
        client = client_of(server)
        unread, begun, whole = client.batches.list()
        assert [each.status for each in (unread, begun, whole)] == ["validating", "in_progress", "completed"]
        assert (ids_in(client, whole.output_file_id), ids_in(client, whole.error_file_id)) == (["row-0"], [None])
        assert client.responses.retrieve("resp_kept").output_text == " cat cat"
        assert respond(server, previous_response_id="resp_kept").is_success
        assert client.chat.completions.retrieve("chatcmpl-kept").choices[0].message.content == " cat cat"
        assert ended(client, submit(client, numbered(1))).status == "completed"
        for batch in (begun, unread):
            assert ids_in(client, ended(client, batch).output_file_id) == ["row-0", "row-1", "row-2"]
        assert (
            results(client, ended(client, begun).output_file_id)[0]["response"]["body"]["created"] <= unread.created_at
        )


def test_a_batch_that_was_half_read_goes_on_from_there(tiny_model, tmp_path):
    first_line = "SELECT id, 1, '\"kept\"', CAST('{\"messages\": 0}' AS BLOB) FROM batches WHERE status = 'validating'"
    folder = shutil.copytree(FIXTURE, tmp_path / "data")
    change(folder, f"INSERT INTO requests {first_line}", "UPDATE batches SET total = 1 WHERE status = 'validating'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        batch = ended(client, client.batches.list().data[1])
        assert ids_in(client, batch.error_file_id) == ["kept"]
        assert ids_in(client, batch.output_file_id) == ["row-1", "row-2"]


def test_a_later_format_is_left_alone(tiny_model, tmp_path):
    change(folder := shutil.copytree(FIXTURE, tmp_path / "data"), "PRAGMA user_version = 2")
    before = (folder / DATABASE).read_bytes()
    with storing(tiny_model, folder) as server:
        assert "from a later release" in refusal(server.http.get("/v1/files"), 507)["message"]
    assert (folder / DATABASE).read_bytes() == before


def test_a_batch_waits_for_its_own_model(tiny_model, tmp_path):
    change(folder := shutil.copytree(FIXTURE, tmp_path / "data"), "UPDATE batches SET model = 'another'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        unread = client.batches.list().data[1]
    assert unread.status == "validating" and "'another'" in unread.errors.data[0].message


def test_an_overdue_batch_expires_and_one_without_its_input_fails(tiny_model, tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "data", ignore=shutil.ignore_patterns("file-*"))
    change(folder, "UPDATE batches SET due_at = 1 WHERE status = 'in_progress'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        _, unread, begun, _ = client.batches.list()
        assert (begun.status, ids_in(client, begun.output_file_id)) == ("expired", ["row-0"])
        assert [each["error"]["code"] for each in results(client, begun.error_file_id)] == ["batch_expired"] * 2
    assert unread.status == "failed" and "was deleted" in unread.errors.data[0].message


@pytest.mark.parametrize("fault", ["no folder", "no database", "no home"])
def test_without_a_usable_folder_answers_still_come(tiny_model, tmp_path, monkeypatch, fault):
    (tmp_path / DATABASE).write_text("Not a database. " * 20)
    if fault == "no home":
        for name in ("FERRULE_DATA_DIR", "XDG_DATA_HOME"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    folder = {"no folder": tmp_path / DATABASE / "data", "no database": tmp_path, "no home": ""}[fault]
    with storing(tiny_model, folder) as server:
        for reply in (respond(server, store=True).json(), events(respond(server, stream=True))[-1]["response"]):
            assert reply["output"][0]["content"][0]["text"] == " cat cat"
            assert reply["store"] is False and "--data-dir" in reply["store_error"]
        assert first_choice(server.chat())
        for reply in (upload(server, 1), server.chat(store=True), respond(server, previous_response_id="resp_1")):
            assert "--data-dir" in refusal(reply, 507)["message"]


def test_no_store(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path / "data", store=False) as server:
        reply = respond(server, store=True)
        assert (reply.json()["store"], reply.headers["x-ferrule-ignored-fields"]) == (False, "store")
        refused = [upload(server, 1), server.chat(store=True), respond(server, previous_response_id="resp_1")]
        for reply in (*refused, *map(server.http.get, READS)):
            assert "--no-store" in refusal(reply)["message"]
    assert not (tmp_path / "data").exists()


@pytest.mark.full
def test_nothing_is_made_or_imported_before_it_is_needed(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path / "data") as server:
        assert first_choice(server.chat()) and respond(server, store=False).is_success
    assert not (tmp_path / "data").exists()
    program = "import sys, ferrule.server.launch; sys.exit('sqlite3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_each_model_has_its_own_folder_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("FERRULE_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    paths = {DataFolder(ServerSettings(), name).path for name in ("a/b", "a-b", "../..", "模型" * 200)}
    assert len(paths) == 4 and {path.parent for path in paths} == {tmp_path / "ferrule"}
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    with pytest.raises(StorageError, match="no home"):
        assert DataFolder(ServerSettings(), "a").path


def test_at_the_cap_old_responses_give_way_and_files_do_not(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path, store_max_gb=1 / 1024) as server:
        kept = upload(server, 500_000).json()["id"]
        ids = [respond(server, metadata={"pad": "a" * 100_000}).json()["id"] for _ in range(8)]
        statuses = [server.http.get(f"/v1/responses/{each}").status_code for each in ids]
        assert statuses == [404] * 4 + [200] * 4
        assert "--store-max-gb" in refusal(upload(server, 500_000), 507)["message"]
        assert "--store-max-gb" in respond(server, metadata={"pad": "a" * 600_000}).json()["store_error"]
        assert [server.http.get(f"/v1/responses/{each}").status_code for each in ids] == statuses
        assert server.http.delete(f"/v1/files/{kept}").is_success and upload(server, 900_000).is_success


def test_a_full_disk_holds_a_batch_up_and_loses_nothing(tiny_model, tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(worker, "_RETRY_SECONDS", 0.1)
    with storing(tiny_model, tmp_path) as server:
        client, folder = client_of(server), state_of(server).data_folder

        def limit_pages(count):
            folder._thread.submit(lambda: folder.db.execute(f"PRAGMA max_page_count = {count}").fetchall()).result()

        limit_pages(40)
        batch = submit(client, lines := numbered(60, logprobs=True, top_logprobs=20))
        held = when(client, batch, lambda now: now.errors)
        assert held.status == "in_progress" and "disk is full" in held.errors.data[0].message
        assert "disk is full" in respond(server, metadata={"pad": "a" * 100_000}).json()["store_error"]
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", no_space)
            assert "disk is full" in refusal(upload(server, 1), 507)["message"]
        assert [path.name for path in (tmp_path / "files").iterdir()] == [batch.input_file_id]
        limit_pages(10**6)
        batch = ended(client, batch)
        assert ids_in(client, batch.output_file_id) == [line["custom_id"] for line in lines] and not batch.errors
        assert server.metric("sglang:num_requests_total") == len(lines) + 1  # none was computed twice


def test_an_input_that_cannot_be_read_does_not_hold_up_the_batch_ahead(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path, {"max_num_seqs": 2}) as server:
        ahead = submit(client := client_of(server), numbered(3000, max_tokens=30, ignore_eos=True))
        path = tmp_path / "files" / upload(server, 1).json()["id"]
        path.unlink()
        path.mkdir()
        behind = client.batches.create(input_file_id=path.name, endpoint="/v1/completions", completion_window="24h")
        eventually(lambda: behind.id in state_of(server).batch_worker._not_read_ahead, 60)
        done = client.batches.retrieve(ahead.id).request_counts.completed
        assert not when(client, ahead, lambda now: now.request_counts.completed > done + 2).errors
        client.batches.cancel(ahead.id)
        assert "cannot be used" in when(client, behind, lambda now: now.errors).errors.data[0].message


def test_expiry(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_SWEEP_SECONDS", 0)
    with storing(tiny_model, tmp_path, store_days=2) as server:
        client, response = client_of(server), respond(server).json()
        batch = ended(
            client, submit(client, numbered(1), output_expires_after={"anchor": "created_at", "seconds": 3600})
        )
        client.files.create(file=("a", b"a"), purpose="batch", expires_after={"anchor": "created_at", "seconds": 10**6})
        assert sorted(each.expires_at - each.created_at for each in client.files.list()) == [3600, 172800, 172800]
        for name in ("file-" + "0" * 32, "notes.txt"):  # a crash may leave the first, and the second is not ours
            (tmp_path / "files" / name).touch()
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + 2.1 * 86400)
        assert list(client.files.list()) == [] == list(client.batches.list())
        for call, name in ((client.responses.retrieve, response["id"]), (client.batches.retrieve, batch.id)):
            with pytest.raises(openai.NotFoundError, match="has expired"):
                call(name)
        eventually(lambda: [path.name for path in (tmp_path / "files").iterdir()] == ["notes.txt"])
    with closing(sqlite3.connect(tmp_path / DATABASE)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        assert [name for name in tables if db.execute(f"SELECT * FROM {name}").fetchall()] == []


def test_stored_data_answers_only_to_the_servers_own_names(server):
    first, foreign = respond(server).json(), {"host": "page.example"}
    replies = [server.http.get(path, headers=foreign) for path in READS]
    replies += [server.http.post(path, headers=foreign) for path in ("/v1/files", "/v1/batches/x/cancel")]
    replies += [server.http.delete(f"/v1/{kind}/x", headers=foreign) for kind in ("files", "responses")]
    replies += [
        server.http.post("/v1/batches", json={"input_file_id": "x", "endpoint": "/v1/responses"}, headers=foreign)
    ]
    replies += [respond(server, foreign, previous_response_id=first["id"])]
    replies += [respond(server, foreign, input=[{"id": first["output"][0]["id"]}])]
    for reply in replies:
        assert "--allowed-origins" in refusal(reply, 403)["message"]
    assert respond(server, foreign).is_success
    for host in ("localhost:9", "127.0.0.1", "[::1]:9"):
        assert server.http.get("/v1/files", headers={"host": host}).is_success


@pytest.mark.parametrize(
    "setting", [{"allowed_origins": ["http://box.example"]}, {"api_key": ["key"]}, {"host": "0.0.0.0"}]
)
def test_other_names_can_be_allowed(tiny_model, tmp_path, setting):
    with storing(tiny_model, tmp_path, **setting) as server:
        assert server.http.get("/v1/files", headers={"host": "box.example", "authorization": "Bearer key"}).is_success
        assert {server.http.get(path).status_code == 401 for path in READS} == {"api_key" in setting}
