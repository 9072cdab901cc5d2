"""Batches. A line's request becomes its result in one transaction, so no crash can lose or double it."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage import files, results
from ferrule.server.storage.folder import DataFolder, Steps
from ferrule.server.storage.pages import ordered_id

if TYPE_CHECKING:
    import sqlite3

VALIDATING, IN_PROGRESS = "validating", "in_progress"
_SEEN_EVERY_SECONDS = 30
_AWAY_SECONDS = 120  # a batch that no server has looked at for so long was waiting for one
_REQUESTS_AT_ONCE = 64


@dataclass(frozen=True)
class Line:
    """A request, or why this line of the input is none."""

    number: int
    custom_id: str | int | None = None
    body: bytes = b""
    fault: Refusal | None = None


class Usage(NamedTuple):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


def add(folder: DataFolder, owner: str, fields: Json, window_seconds: int) -> Json:
    """`fields` are the columns that a caller chooses."""
    now = int(time.time())
    row: Json = fields | {"id": ordered_id("batch_"), "owner": owner, "model": folder.model}
    row |= {"created_at": now, "seen_at": now, "due_at": now + window_seconds}
    row |= {"output_file_id": files.new_file_id(), "error_file_id": files.new_file_id()}
    with folder.transaction() as db:
        upload = files.find(folder, owner, row["input_file_id"], "input_file_id")
        if upload["purpose"] != files.UPLOAD:
            raise Refusal("input_file_id", "is a batch's output; upload a file of requests")
        files.check_whole(folder, upload, "input_file_id")
        folder.require_room(upload_bytes=upload["bytes"])  # its requests are copied
        db.execute(f"INSERT INTO batches ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
        return _row(folder, row["id"])


def find(folder: DataFolder, owner: str, batch_id: str) -> Json:
    query = "SELECT * FROM batches WHERE id = ? AND (expires_at IS NULL OR expires_at > ?) AND owner IN (?, ?)"
    if (row := folder.db.execute(query, [batch_id, time.time(), *folder.owners(owner)]).fetchone()) is None:
        raise NotFound("batch_id", f"does not exist, or has expired: {brief(batch_id)}")
    return dict(row)


def unfinished(folder: DataFolder) -> list[Json]:
    """Those that this server should work on, oldest first."""
    query = "SELECT * FROM batches WHERE ended_at IS NULL AND ending IS NULL AND model = ? ORDER BY id"
    return [dict(row) for row in folder.db.execute(query, [folder.model])]


def end_overdue(folder: DataFolder) -> Steps:
    """Also those whose end was interrupted, and those of a model that has not been served for `--store-days`."""
    now = int(time.time())
    for batch in unfinished(folder):
        if now >= min(batch["due_at"], batch["seen_at"] + _SEEN_EVERY_SECONDS):
            folder.freeing(partial(_see, folder, batch["id"], now))
    query = "SELECT id FROM batches WHERE ended_at IS NULL AND (ending NOT NULL OR due_at <= seen_at OR seen_at < ?)"
    for row in folder.db.execute(query, [now - max(folder.kept_seconds, _AWAY_SECONDS)]).fetchall():
        yield from end(folder, row["id"], "expired")


def add_lines(folder: DataFolder, batch_id: str, before: int, lines: Sequence[Line]) -> bool:
    """Takes the input's next lines, after `before` of them. False if the batch wants no more."""
    with folder.transaction() as db:
        batch = _row(folder, batch_id)
        if (batch["status"], batch["total"]) != (VALIDATING, before):
            return False
        folder.require_room(sum(len(line.body) for line in lines))
        failed = 0
        for line in lines:
            if fault := line.fault or _add_request(folder, batch_id, line):
                error = {"code": "invalid_request", "message": str(fault), "param": fault.param}
                content = results.line_for(line.custom_id, line.number, None, error)
                results.add(folder, batch["error_file_id"], line.number, content)
                failed += 1
        db.execute(
            "UPDATE batches SET total = total + ?, failed = failed + ? WHERE id = ?", [len(lines), failed, batch_id]
        )
        return True


def begin(folder: DataFolder, batch_id: str) -> str | None:
    """Once all the input has been read. Returns why there is nothing to answer, if so."""
    batch = _row(folder, batch_id)
    if batch["total"] > batch["failed"]:
        query = "UPDATE batches SET status = ?, in_progress_at = ? WHERE id = ? AND status = ?"
        folder.db.execute(query, [IN_PROGRESS, int(time.time()), batch_id, VALIDATING])
        return None
    if not (first := results.after(folder, batch["error_file_id"], 0)[1].partition(b"\n")[0]):
        return "The input file is empty."
    result = json.loads(first)
    return f"No line of the input is a request. Line {result['line']}: {result['error']['message']}"


def requests_after(folder: DataFolder, batch_id: str, line: int, share: int, shares: int) -> list[Line]:
    """The next few that have no result, of one share of the lines."""
    query = "SELECT * FROM requests WHERE batch_id = ? AND line > ? AND line % ? = ? ORDER BY line LIMIT ?"
    rows = folder.db.execute(query, [batch_id, line, shares, share, _REQUESTS_AT_ONCE])
    lines, size = [], 0
    while size < results.PIECE_BYTES and (row := rows.fetchone()):
        lines.append(Line(row["line"], json.loads(row["custom_id"]), row["body"]))
        size += len(row["body"])
    rows.close()
    return lines


def add_result(folder: DataFolder, batch_id: str, line: Line, response: Json, usage: Usage) -> bool:
    """False once the batch has ended."""
    content, is_ok = results.line_for(line.custom_id, line.number, response, None), response["status_code"] == 200
    with folder.transaction() as db:
        if (batch := _row(folder, batch_id))["status"] != IN_PROGRESS:
            return False
        if not db.execute("DELETE FROM requests WHERE batch_id = ? AND line = ?", [batch_id, line.number]).rowcount:
            return True
        folder.require_room(len(content))
        added = usage._asdict() | {"completed" if is_ok else "failed": 1}
        sums = ", ".join(f"{name} = {name} + :{name}" for name in added)
        db.execute(f"UPDATE batches SET {sums} WHERE id = :id", added | {"id": batch_id})
        results.add(folder, batch["output_file_id" if is_ok else "error_file_id"], line.number, content)
        if batch["completed"] + batch["failed"] + 1 < batch["total"]:
            return True
        _close(folder, batch, "completed")
    folder.erase_deleted()
    return False


def end(folder: DataFolder, batch_id: str, status: str, failure: str | None = None) -> Steps:
    """Gives up its waiting lines, unless it has ended already. If it has begun to end, that status stands."""
    query = "UPDATE batches SET status = ?, ending = ?, failure = ? WHERE id = ? AND coalesce(ended_at, ending) IS NULL"
    meanwhile = "cancelling" if status == "cancelled" else "finalizing"
    folder.freeing(lambda: folder.db.execute(query, [meanwhile, status, failure, batch_id]))
    if (batch := _row(folder, batch_id))["ended_at"] is not None:
        return

    def give_up(rows: list[sqlite3.Row]) -> None:
        lines = [(row["line"], row["custom_id"]) for row in rows]
        results.add_unanswered(folder, batch["error_file_id"], lines, batch["ending"])
        folder.db.execute("UPDATE batches SET failed = failed + ? WHERE id = ?", [len(rows), batch_id])

    def close() -> None:
        with folder.transaction():
            if _row(folder, batch_id)["ended_at"] is None:
                _close(folder, batch, batch["ending"])

    waiting = "SELECT rowid, length(body) AS size, line, custom_id FROM requests WHERE batch_id = ? ORDER BY line"
    yield from folder.delete_rows("requests", waiting, [batch_id], give_up)
    folder.freeing(close)
    folder.erase_deleted()


def _row(folder: DataFolder, batch_id: str) -> Json:
    return dict(folder.db.execute("SELECT * FROM batches WHERE id = ?", [batch_id]).fetchone())


def _see(folder: DataFolder, batch_id: str, now: int) -> None:
    """The time for which no server was there is added to the batch's window."""
    away = "CASE WHEN :now - seen_at > :away THEN :now - seen_at ELSE 0 END"
    values = {"now": now, "away": _AWAY_SECONDS, "id": batch_id}
    folder.db.execute(f"UPDATE batches SET due_at = due_at + {away}, seen_at = :now WHERE id = :id", values)


def _close(folder: DataFolder, batch: Json, status: str) -> None:
    for kind in ("output", "error"):
        file = {"id": batch[f"{kind}_file_id"], "filename": f"{batch['id']}_{kind}.jsonl", "purpose": files.OUTPUT}
        if size := results.size_of(folder, file["id"]):
            files.add(folder, batch["owner"], file | {"bytes": size}, batch["output_seconds"])
    query = "UPDATE batches SET status = ?, ended_at = ?, expires_at = ? WHERE id = ?"
    folder.db.execute(query, [status, int(time.time()), folder.expiry(), batch["id"]])


def _add_request(folder: DataFolder, batch_id: str, line: Line) -> Refusal | None:
    values = batch_id, line.number, json.dumps(line.custom_id), line.body
    if folder.db.execute("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?)", values).rowcount:
        return None
    query = "SELECT line FROM requests WHERE batch_id = ? AND custom_id = ?"
    (first,) = folder.db.execute(query, [batch_id, values[2]]).fetchone()
    return Refusal("custom_id", f"is that of line {first}; each line needs its own")
