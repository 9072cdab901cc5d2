"""Projects in the database. All of it is for `DataFolder.run`."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.projects.model import File, Project, Row
from ferrule.server.storage.folder import DataFolder, Steps

MOST_ROWS = 100_000


class Missing(Refusal):
    status = 404


class Changed(Exception):
    """The project is no longer as it was read."""


@dataclass
class Opened:
    id: str
    edition: int
    is_running: bool
    project: Project


def listed(folder: DataFolder, owner: str) -> list[Json]:
    query = "SELECT id, json_extract(project, '$.name') AS name FROM projects WHERE owner IN (?, ?) ORDER BY rowid"
    return [dict(row) for row in folder.db.execute(query, folder.owners(owner))]


def opened(folder: DataFolder, project_id: str, owner: str) -> Opened:
    query = "SELECT * FROM projects WHERE id = ? AND owner IN (?, ?)"
    if not (found := folder.db.execute(query, [project_id, *folder.owners(owner)]).fetchone()):
        raise Missing(None, "This project has been deleted, or belongs to another API key.")
    return Opened(project_id, found["edition"], bool(found["running_on"]), Project(**json.loads(found["project"])))


def create(folder: DataFolder, owner: str, project: Project, parts: Iterable[File | Row], size: int) -> str:
    """Each file is followed by its rows."""
    folder.require_room(size)
    project_id, file_id = secrets.token_hex(12), 0
    with folder.transaction() as db:
        values = [project_id, owner, int(time.time()), project.model_dump_json()]
        db.execute("INSERT INTO projects (id, owner, created_at, project) VALUES (?, ?, ?, ?)", values)
        for part in parts:
            if isinstance(part, File):
                file_id = _insert_file(folder, project_id, part)
            else:
                _write_rows(folder, project_id, project, [part.model_copy(update={"file": file_id})])
    return project_id


def save(folder: DataFolder, was: Opened, changed: Sequence[Row] = (), added: File | None = None) -> None:
    """Writes the project and these rows, unless it has changed. Rows without a number are the added file's."""
    size = sum(len(row.text) + len(str(row.kept)) for row in changed if not row.number)
    folder.require_room(size + len((added and added.document) or b""))
    with folder.transaction() as db:
        values = [folder.model if was.is_running else None, was.project.model_dump_json(), was.id, was.edition]
        update = "UPDATE projects SET edition = edition + 1, running_on = ?, project = ? WHERE id = ? AND edition = ?"
        if not db.execute(update, values).rowcount:
            raise Changed
        if added and (new := [row for row in changed if not row.number]):
            query = "SELECT coalesce(max(number), 0), count(*) FROM project_rows WHERE project_id = ?"
            last, count = db.execute(query, [was.id]).fetchone()
            if count + len(new) > MOST_ROWS:
                raise Refusal(None, f"A project holds {MOST_ROWS} rows; start another, or use `ferrule extract`.")
            file_id = _insert_file(folder, was.id, added)
            numbered = [row.model_copy(update={"number": n, "file": file_id}) for n, row in enumerate(new, last + 1)]
            _write_rows(folder, was.id, was.project, numbered)
        for row in changed:
            for now in rows(folder, was.id, "number = ?", [row.number]) if row.number else ():
                # A run writes its records without a new edition.
                latest = row.model_copy(update={"run": now.run, "record": now.record})
                _write_rows(folder, was.id, was.project, [latest])


def save_records(folder: DataFolder, project_id: str, owner: str, extracted: Sequence[Row]) -> None:
    """Takes nothing else from these rows, since a person may have corrected them meanwhile."""
    folder.require_room(sum(len(row.record.model_dump_json()) for row in extracted if row.record))
    with folder.transaction():
        project = opened(folder, project_id, owner).project
        for row in extracted:
            for now in rows(
                folder, project_id, "number = ? AND file_id = ? AND run < ?", [row.number, row.file, row.run]
            ):
                _write_rows(
                    folder, project_id, project, [now.model_copy(update={"run": row.run, "record": row.record})]
                )


def rows(folder: DataFolder, project_id: str, where: str = "true", values: Sequence[object] = ()) -> list[Row]:
    """`where` is SQL, and may end in an order and a limit."""
    found = folder.db.execute(f"SELECT row FROM project_rows WHERE project_id = ? AND {where}", [project_id, *values])
    return [Row(**json.loads(each["row"])) for each in found]


def files(folder: DataFolder, project_id: str) -> list[Json]:
    count = "SELECT count(*) FROM project_rows WHERE file_id = id"
    query = f"SELECT id, name, split, warnings, ({count}) AS rows FROM project_files WHERE project_id = ? ORDER BY id"
    return [dict(row) | {"warnings": json.loads(row["warnings"])} for row in folder.db.execute(query, [project_id])]


def file(folder: DataFolder, file_id: int, with_document: bool = False) -> File:
    columns = "id, name, split, warnings, words" + ", document" * with_document
    if not (found := folder.db.execute(f"SELECT {columns} FROM project_files WHERE id = ?", [file_id]).fetchone()):
        raise Missing(None, "This file has been removed from its project.")
    return File(**dict(found) | {"warnings": json.loads(found["warnings"])})


def delete(folder: DataFolder, project_id: str, file_id: int | None = None) -> Steps:
    """One of its files, or else all of it."""
    query = (
        "SELECT rowid, length(row) AS size FROM project_rows WHERE project_id = ? AND file_id = coalesce(?, file_id)"
    )
    yield from folder.delete_rows("project_rows", query, [project_id, file_id])
    size = "coalesce(length(document), 0) AS size"
    query = f"SELECT rowid AS rowid, {size} FROM project_files WHERE project_id = ? AND id = coalesce(?, id)"
    yield from folder.delete_rows("project_files", query, [project_id, file_id])
    if file_id is None:
        yield from folder.delete_rows("projects", "SELECT rowid, 0 AS size FROM projects WHERE id = ?", [project_id])
    folder.erase_deleted()


def _insert_file(folder: DataFolder, project_id: str, file: File) -> int:
    values = [project_id, file.name, file.split, json.dumps(file.warnings), file.words, file.document]
    return folder.db.execute("INSERT INTO project_files VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0


def _write_rows(folder: DataFolder, project_id: str, project: Project, given: Iterable[Row]) -> None:
    def columns(row: Row) -> list[object]:
        marks = [row.is_labelled, row.is_checked(project), row.is_sampled]
        own = [row.number, row.file, row.run, row.confidence, len(row.text), row.digest]
        return [project_id, *own, *marks, row.model_dump_json()]

    folder.db.executemany(f"REPLACE INTO project_rows VALUES ({', '.join('?' * 11)})", map(columns, given))
