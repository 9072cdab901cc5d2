"""Files: an upload is a file in the folder, and a batch's output is its rows of results."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ferrule.core.errors import NotFound, brief
from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder, create_private
from ferrule.server.storage.pages import ordered_id

UPLOAD, OUTPUT = "batch", "batch_output"
PIECE_BYTES = 256 << 10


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


def add_upload(folder: DataFolder, file_id: str, filename: str, size: int, seconds: int | None) -> Json:
    with folder.transaction():
        folder.make_room(size)
        return add(folder, file_id, filename, UPLOAD, size, seconds)


def add(folder: DataFolder, file_id: str, filename: str, purpose: str, size: int, seconds: int | None) -> Json:
    values = file_id, filename, purpose, size, int(time.time()), folder.expiry(seconds)
    folder.db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", values)
    return dict(folder.db.execute("SELECT * FROM files WHERE id = ?", [file_id]).fetchone())


def find(folder: DataFolder, file_id: str, param: str = "file_id") -> Json:
    row = folder.db.execute("SELECT * FROM files WHERE id = ? AND expires_at > ?", [file_id, time.time()]).fetchone()
    if row is None:
        raise _missing(param, file_id)
    return dict(row)


def open_upload(folder: DataFolder, file_id: str) -> BinaryIO:
    try:
        return folder.upload_path(file_id).open("rb")
    except FileNotFoundError:
        raise _missing("file_id", file_id) from None


def results_after(folder: DataFolder, file_id: str, line: int) -> tuple[int, bytes]:
    """The next piece of an output file, and the number of its last line. The piece is empty at the end."""
    piece = bytearray()
    rows = folder.db.execute(
        "SELECT line, content FROM results WHERE file_id = ? AND line > ? ORDER BY line", [file_id, line]
    )
    while len(piece) < PIECE_BYTES and (row := rows.fetchone()):
        line = row["line"]
        piece += row["content"]
    rows.close()
    return line, bytes(piece)


def delete(folder: DataFolder, file_id: str) -> None:
    find(folder, file_id)
    remove(folder, file_id)
    folder.erase_deleted()


def remove(folder: DataFolder, file_id: str) -> None:
    folder.upload_path(file_id).unlink(missing_ok=True)  # first, since on a full disk the database needs that room
    with folder.transaction() as db:
        db.execute("DELETE FROM results WHERE file_id = ?", [file_id])
        db.execute("DELETE FROM files WHERE id = ?", [file_id])


def _missing(param: str, file_id: str) -> NotFound:
    return NotFound(param, f"does not exist, or has expired: {brief(file_id)}")
