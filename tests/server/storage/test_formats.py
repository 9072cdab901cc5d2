"""What earlier releases stored opens whole. Each fixture is a data folder as its release left it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ferrule.server.storage.folder import DATABASE
from ferrule.server.storage.schema import FORMAT, TABLES
from tests.server.projects.harness import PROJECTS, QUOTE, Project
from tests.server.storage.harness import (
    FORMAT_1,
    change,
    client_of,
    ended,
    ids_in,
    numbered,
    respond,
    results,
    storing,
    submit,
)
from tests.support import ServerProcess, record, refusal

FORMAT_2 = Path(__file__).with_name("format-2")


@pytest.mark.parametrize("keys", [[], ["first", "second"]])
def test_format_1_opens_and_its_batches_go_on(tiny_model, tmp_path, keys):
    """The fixture is from a server that was killed during one batch, with a second yet to be read."""
    with storing(tiny_model, shutil.copytree(FORMAT_1, tmp_path / "data"), api_key=keys) as server:
        client = client_of(server, "first")
        unread, begun, whole = client.batches.list()
        assert [each.status for each in (unread, begun, whole)] == ["validating", "in_progress", "completed"]
        assert (ids_in(client, whole.output_file_id), ids_in(client, whole.error_file_id)) == (["row-0"], [None])
        assert client.responses.retrieve("resp_kept").output_text == " cat cat"
        assert respond(server, {"authorization": "Bearer first"}, previous_response_id="resp_kept").is_success
        assert client.chat.completions.retrieve("chatcmpl-kept").choices[0].message.content == " cat cat"
        assert ended(client, submit(client, numbered(1))).status == "completed"
        for batch in (begun, unread):
            assert ids_in(client, ended(client, batch).output_file_id) == ["row-0", "row-1", "row-2"]
        first_line = results(client, ended(client, begun).output_file_id)[0]
        assert first_line["response"]["body"]["created"] <= unread.created_at
        if keys:
            other = client_of(server, "second")
            assert list(other.batches.list()) == [] == list(other.files.list())


def test_format_2_opens_with_each_keys_own_data(tiny_model, tmp_path):
    with storing(tiny_model, shutil.copytree(FORMAT_2, tmp_path / "data"), api_key=["second", "first"]) as server:
        first, second = client_of(server, "first"), client_of(server, "second")
        assert [each.responses.retrieve("resp_kept").output_text for each in (first, second)] == [" cat", " cat cat"]
        (whole,), (cancelled,) = first.batches.list(), second.batches.list()
        assert ids_in(first, whole.input_file_id) == ids_in(first, whole.output_file_id) == ["row-0"]
        given_up = [(each["custom_id"], each["error"]["code"]) for each in results(second, cancelled.error_file_id)]
        assert given_up == [("row-0", "batch_cancelled"), ("row-1", "batch_cancelled")]


def test_format_3_opens_and_its_projects_run_goes_on(tiny_model, tmp_path):
    folder = shutil.copytree(FORMAT_2.with_name("format-3"), tmp_path / "data")
    flags = "--data-dir", folder, "--served-model-name", "tiny", "--api-key", "second"
    with ServerProcess(tiny_model, *flags) as server:
        (listed,) = server.http.get(PROJECTS, headers={"authorization": "Bearer second"}).json()["projects"]
        project = Project(server, key="second", project_id=listed["id"])
        assert project.finished()["counts"]["waiting"] == 0 and project.send("GET", "/rows/3/pages/1").is_success
        project.set_schema(record(name=QUOTE, kind={"enum": ["a", "b"]}))
        first, _, third = project.records()
        assert (first["input"], first["data"], third["data"]) == (
            {"id": "007"},
            {"name": "Ada", "kind": "b"},
            {"name": "Cy"},
        )


def test_a_migrated_database_has_the_columns_of_a_new_one(tiny_model, tmp_path):
    def columns(db):
        query = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        return sorted(db.execute(query).fetchall(), key=str)

    with storing(tiny_model, folder := shutil.copytree(FORMAT_1, tmp_path / "data")) as server:
        assert server.http.get("/v1/files").is_success
    with closing(sqlite3.connect(folder / DATABASE)) as migrated, closing(sqlite3.connect(":memory:")) as new:
        new.executescript(TABLES)
        assert columns(migrated) == columns(new)


def test_a_later_format_is_left_alone(tiny_model, tmp_path):
    change(folder := shutil.copytree(FORMAT_1, tmp_path / "data"), f"PRAGMA user_version = {FORMAT + 1}")
    before = (folder / DATABASE).read_bytes()
    with storing(tiny_model, folder) as server:
        assert "from a later release" in refusal(server.http.get("/v1/files"), 507)["message"]
    assert (folder / DATABASE).read_bytes() == before
