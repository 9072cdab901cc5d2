"""Removes what has expired. Until then, reading it already finds nothing."""

from __future__ import annotations

import time
from contextlib import suppress

from ferrule.server.storage import files
from ferrule.server.storage.folder import DataFolder

_LONGEST_UPLOAD_SECONDS = 3600


def remove_expired(folder: DataFolder) -> None:
    db, now = folder.db, time.time()
    changes = db.total_changes
    for row in db.execute("SELECT id FROM files WHERE expires_at <= ?", [now]).fetchall():
        files.remove(folder, row["id"])
    for table in ("batches", "responses"):
        db.execute(f"DELETE FROM {table} WHERE expires_at <= ?", [now])
    if db.total_changes > changes:
        folder.erase_deleted()
    _remove_unfinished_uploads(folder, now - _LONGEST_UPLOAD_SECONDS)


def _remove_unfinished_uploads(folder: DataFolder, before: float) -> None:
    known = {row["id"] for row in folder.db.execute("SELECT id FROM files")}
    for path in (folder.path / "files").glob("file-" + "[0-9a-f]" * 32):
        with suppress(FileNotFoundError):  # another replica was quicker
            if path.name not in known and path.stat().st_mtime < before:
                path.unlink()
