"""Files: an upload is a file in the folder, and a batch's output is its rows of results."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder, Steps, create_private
from ferrule.server.storage.pages import ordered_id
from ferrule.server.storage.results import PIECE_BYTES

UPLOAD, OUTPUT = "batch", "batch_output"


def new_file_id() -> str:
    return ordered_id("file-")


@contextmanager
def removed_on_failure(folder: DataFolder, file_id: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        folder.upload_path(file_id).unlink(missing_ok=True)
        raise


def write_upload(folder: DataFolder, file_id: str, content: BinaryIO) -> None:
    """On any thread, since it may take a while. The file counts only once `add_upload` has run."""
    with folder.explaining_failures(), create_private(folder.upload_path(file_id)) as file:
        shutil.copyfileobj(content, file, PIECE_BYTES)
        file.flush()
        os.fsync(file.fileno())


def add_upload(folder: DataFolder, owner: str, file_id: str, filename: str, size: int, seconds: int | None) -> Json:
    with folder.transaction():
        folder.require_room(upload_bytes=size)
        add(folder, owner, {"id": file_id, "filename": filename, "purpose": UPLOAD, "bytes": size}, seconds)
        return dict(folder.db.execute("SELECT * FROM files WHERE id = ?", [file_id]).fetchone())


def add(folder: DataFolder, owner: str, fields: Json, seconds: int | None) -> None:
    row = fields | {"owner": owner, "created_at": int(time.time()), "expires_at": folder.expiry(seconds)}
    folder.db.execute(f"INSERT INTO files ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)


def find(folder: DataFolder, owner: str, file_id: str, param: str = "file_id") -> Json:
    query = "SELECT * FROM files WHERE id = ? AND expires_at > ? AND owner IN (?, ?)"
    if (row := folder.db.execute(query, [file_id, time.time(), *folder.owners(owner)]).fetchone()) is None:
        raise _missing(param, file_id)
    return dict(row)


def check_whole(folder: DataFolder, upload: Json, param: str) -> None:
    try:
        size = folder.upload_path(upload["id"]).stat().st_size
    except FileNotFoundError:
        raise _missing(param, upload["id"]) from None
    if size != upload["bytes"]:
        raise Refusal(param, f"is damaged, since it has {size} bytes of {upload['bytes']}; upload it again")


def open_upload(folder: DataFolder, upload: Json) -> BinaryIO:
    check_whole(folder, upload, "file_id")
    return folder.upload_path(upload["id"]).open("rb")


def delete(folder: DataFolder, owner: str, file_id: str) -> Steps:
    find(folder, owner, file_id)
    folder.upload_path(file_id).unlink(missing_ok=True)  # first, since it gives room back at once
    # So that nobody reads a part of it, and the sweep finishes what a crash has left.
    folder.freeing(lambda: folder.db.execute("UPDATE files SET expires_at = 0 WHERE id = ?", [file_id]))
    yield from remove(folder, file_id)
    folder.erase_deleted()


def remove(folder: DataFolder, file_id: str) -> Steps:
    folder.upload_path(file_id).unlink(missing_ok=True)
    lines = "SELECT rowid, length(content) AS size FROM results WHERE file_id = ?"
    yield from folder.delete_rows("results", lines, [file_id])
    yield from folder.delete_rows("files", "SELECT rowid, 0 AS size FROM files WHERE id = ?", [file_id])


def _missing(param: str, file_id: str) -> NotFound:
    return NotFound(param, f"does not exist, or has expired: {brief(file_id)}")
