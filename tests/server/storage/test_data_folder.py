import errno
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import openai
import pytest
from starlette.testclient import TestClient

from ferrule.core.settings import ServerSettings
from ferrule.server.batching import worker
from ferrule.server.storage.folder import DATABASE, DataFolder
from tests.server.storage.harness import (
    FORMAT_1,
    change,
    client_of,
    ended,
    ids_in,
    numbered,
    request,
    respond,
    results,
    storing,
    submit,
    upload,
    when,
)
from tests.support import events, eventually, first_choice, refusal

READS = ["/v1/files", "/v1/files/x", "/v1/files/x/content", "/v1/batches", "/v1/batches/x", "/v1/responses/x"]
READS += ["/v1/chat/completions/x"]


def state_of(server):
    return server._server.config.app.state


def test_a_batch_that_was_half_read_goes_on_from_there(tiny_model, tmp_path):
    first_line = "SELECT id, 1, '\"kept\"', CAST('{\"messages\": 0}' AS BLOB) FROM batches WHERE status = 'validating'"
    folder = shutil.copytree(FORMAT_1, tmp_path / "data")
    change(folder, f"INSERT INTO requests {first_line}", "UPDATE batches SET total = 1 WHERE status = 'validating'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        batch = ended(client, client.batches.list().data[1])
        assert ids_in(client, batch.error_file_id) == ["kept"]
        assert ids_in(client, batch.output_file_id) == ["row-1", "row-2"]


def test_a_batch_waits_for_its_own_model(tiny_model, tmp_path):
    change(folder := shutil.copytree(FORMAT_1, tmp_path / "data"), "UPDATE batches SET model = 'another'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        unread = client.batches.list().data[1]
    assert unread.status == "validating" and "'another'" in unread.errors.data[0].message


def test_an_overdue_batch_expires_and_one_without_its_input_fails(tiny_model, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "data", ignore=shutil.ignore_patterns("file-*"))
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
    program = "import sys, ferrule.server.launch\n"
    program += "sys.exit(bool({'sqlite3', 'babel', 'jsonschema'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_each_model_has_its_own_folder_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("FERRULE_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    paths = {DataFolder(ServerSettings(), name).path for name in ("a/b", "a-b", "../..", "模型" * 200)}
    assert len(paths) == 4 and {path.parent for path in paths} == {tmp_path / "ferrule"}
    monkeypatch.setenv("XDG_DATA_HOME", "relative")
    assert DataFolder(ServerSettings(), "a").path.is_relative_to(os.path.expanduser("~"))


def test_at_the_cap_nothing_gives_way(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path, store_max_gb=1 / 1024) as server:
        kept = upload(server, 500_000).json()["id"]
        replies = [respond(server, metadata={"pad": "a" * 100_000}).json() for _ in range(6)]
        assert [reply["store"] for reply in replies] == [True] * 4 + [False] * 2
        assert "--store-max-gb" in replies[-1]["store_error"]
        assert "--store-max-gb" in refusal(upload(server, 500_000), 507)["message"]
        assert all(server.http.get(f"/v1/responses/{reply['id']}").is_success for reply in replies[:4])
        assert server.http.delete(f"/v1/files/{kept}").is_success and upload(server, 500_000).is_success


@pytest.mark.parametrize("fault", ["removed", "emptied"])
def test_a_lost_database_does_not_pass_for_a_new_one(tiny_model, tmp_path, fault):
    folder = shutil.copytree(FORMAT_1, tmp_path / "data")
    (folder / DATABASE).unlink() if fault == "removed" else (folder / DATABASE).write_bytes(b"")
    with storing(tiny_model, folder) as server:
        assert f"has lost {DATABASE}" in refusal(upload(server, 1), 507)["message"]
    assert len(list((folder / "files").iterdir())) == 3


@pytest.mark.parametrize("damage", ["substr(reply, 1, 40)", "'[]'", "x'ff00'"])
def test_a_damaged_response_is_named_and_can_be_deleted(tiny_model, tmp_path, damage):
    change(folder := shutil.copytree(FORMAT_1, tmp_path / "data"), f"UPDATE responses SET reply = {damage}")
    with storing(tiny_model, folder) as server:
        for reply in (server.http.get("/v1/responses/resp_kept"), respond(server, previous_response_id="resp_kept")):
            assert "damaged" in refusal(reply)["message"]
        assert server.http.delete("/v1/responses/resp_kept").is_success


def test_a_cut_upload_is_not_served(server, client, folder):
    (folder / "files" / (file_id := upload(server, 100).json()["id"])).write_bytes(b"a")
    assert "1 bytes of 100" in refusal(server.http.get(f"/v1/files/{file_id}/content"))["message"]
    with pytest.raises(openai.BadRequestError, match="damaged"):
        client.batches.create(input_file_id=file_id, endpoint="/v1/completions", completion_window="24h")


def test_time_without_a_server_does_not_count_against_a_batch(tiny_model, tmp_path):
    folder, days_ago = shutil.copytree(FORMAT_1, tmp_path / "data"), int(time.time()) - 3 * 86400
    times = f"created_at = {days_ago}, in_progress_at = {days_ago}, due_at = {days_ago + 86400}"
    change(folder, f"UPDATE batches SET {times} WHERE status = 'in_progress'")
    with storing(tiny_model, folder) as server:
        ended(client := client_of(server), submit(client, numbered(1)))
        assert client.batches.list().data[2].status == "completed"


def holds(folder, text):
    return any(text in path.read_bytes() for path in folder.rglob("*") if path.is_file() and "shm" not in path.name)


def test_what_is_deleted_leaves_the_disk(tiny_model, tmp_path):
    with storing(tiny_model, tmp_path) as server:
        client, secrets = client_of(server), [request(f"Secret-{n}", "Secret " * 50) for n in range(3)]
        whole = ended(client, submit(client, secrets))
        stopped = submit(client, [request(f"Secret-{n}", max_tokens=400, ignore_eos=True) for n in range(500)])
        when(client, stopped, lambda now: now.status == "in_progress")
        stopped = client.batches.cancel(stopped.id)
        assert holds(tmp_path, b"Secret") and whole.status == "completed" and stopped.status == "cancelled"
        for file in list(client.files.list()):
            client.files.delete(file.id)
        assert not holds(tmp_path, b"Secret")


def test_a_reader_in_another_process_only_delays_the_erasure(tiny_model, tmp_path):
    program = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN')\n"
    program += "print(db.execute('SELECT 1 FROM responses').fetchall(), flush=True); input()"
    with storing(tiny_model, tmp_path) as server:
        path = f"/v1/responses/{respond(server, input='Secret').json()['id']}"
        command = [sys.executable, "-c", program, tmp_path / DATABASE]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            assert server.http.delete(path).is_success and holds(tmp_path, b"Secret")
            reader.communicate(b"\n")
        eventually(lambda: not holds(tmp_path, b"Secret"))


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
        path = tmp_path / "files" / upload(server, (tmp_path / "locks").stat().st_size).json()["id"]
        path.unlink()
        path.mkdir()  # of the same size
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


@pytest.mark.parametrize("setting", [{"allowed_origins": ["http://box.example"]}, {"api_key": ["key"]}])
def test_other_names_can_be_allowed(tiny_model, tmp_path, setting):
    with storing(tiny_model, tmp_path, **setting) as server:
        assert server.http.get("/v1/files", headers={"host": "box.example", "authorization": "Bearer key"}).is_success
        assert {server.http.get(path).status_code == 401 for path in READS} == {"api_key" in setting}


@pytest.mark.parametrize("keys", [[], ["key"]])
def test_beyond_loopback_stored_data_needs_a_key(tiny_model, tmp_path, keys):
    headers = {"authorization": "Bearer key", "x-forwarded-for": "127.0.0.1"}
    with storing(tiny_model, tmp_path, host="0.0.0.0", allowed_origins=["*"], api_key=keys) as server:
        path = f"/v1/responses/{respond(server, headers).json()['id']}"
        with TestClient(server._server.config.app, client=("192.0.2.1", 5), headers=headers) as far:
            replies = [far.get(path), far.get("/v1/files"), far.get("/v1/batches"), far.delete(path)]
            assert [reply.status_code for reply in replies] == [200 if keys else 403] * 4
            answer = far.post("/v1/responses", json={"input": "Hi", "max_output_tokens": 1}).json()
            assert answer["store"] is bool(keys) and answer["output"]
