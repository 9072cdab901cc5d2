"""Removes what has expired. Until then, reading it already finds nothing."""

from __future__ import annotations

import time
from contextlib import suppress

from ferrule.server.storage import files
from ferrule.server.storage.folder import UPLOADS, DataFolder, Steps

_LONGEST_UPLOAD_SECONDS = 3600


def remove_expired(folder: DataFolder) -> Steps:
    now = time.time()
    for row in folder.db.execute("SELECT id FROM files WHERE expires_at <= ?", [now]).fetchall():
        yield from files.remove(folder, row["id"])
    for table, size in (("batches", "length(metadata)"), ("responses", "length(reply) + coalesce(length(input), 0)")):
        yield from folder.delete_rows(table, f"SELECT rowid, {size} AS size FROM {table} WHERE expires_at <= ?", [now])
    _remove_unfinished_uploads(folder, now - _LONGEST_UPLOAD_SECONDS)


def _remove_unfinished_uploads(folder: DataFolder, before: float) -> None:
    known = {row["id"] for row in folder.db.execute("SELECT id FROM files")}
    for path in (folder.path / "files").glob(UPLOADS):
        with suppress(FileNotFoundError):  # another replica was quicker
            if path.name not in known and path.stat().st_mtime < before:
                path.unlink()
