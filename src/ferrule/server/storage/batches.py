"""Batches. A line's request becomes its result in one transaction, so no crash can lose or double it."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage import files
from ferrule.server.storage.folder import DataFolder
from ferrule.server.storage.pages import ordered_id
from ferrule.server.wire import to_json
from ferrule.serving.service import new_id

VALIDATING, IN_PROGRESS = "validating", "in_progress"
_UNANSWERED = {
    "cancelled": "The batch was cancelled before this line was answered.",
    "expired": "The batch's completion_window ended before this line was answered.",
    "failed": "The batch failed before this line was answered.",
}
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


def add(folder: DataFolder, fields: Json, window_seconds: int) -> Json:
    """`fields` are the columns that a caller chooses."""
    now = int(time.time())
    row: Json = fields | {"id": ordered_id("batch_"), "model": folder.model, "created_at": now}
    row |= {"due_at": now + window_seconds, "output_file_id": files.new_file_id(), "error_file_id": files.new_file_id()}
    with folder.transaction() as db:
        upload = files.find(folder, row["input_file_id"], "input_file_id")
        if upload["purpose"] != files.UPLOAD:
            raise Refusal("input_file_id", "is a batch's output; upload a file of requests")
        folder.make_room(upload["bytes"])  # its requests are copied
        db.execute(f"INSERT INTO batches ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
        return find(folder, row["id"])


def find(folder: DataFolder, batch_id: str) -> Json:
    query = "SELECT * FROM batches WHERE id = ? AND (expires_at IS NULL OR expires_at > ?)"
    if (row := folder.db.execute(query, [batch_id, time.time()]).fetchone()) is None:
        raise NotFound("batch_id", f"does not exist, or has expired: {brief(batch_id)}")
    return dict(row)


def unfinished(folder: DataFolder) -> list[Json]:
    """Those for this server's model, oldest first. Any batch that is overdue ends here."""
    query = "SELECT * FROM batches WHERE ended_at IS NULL ORDER BY id"
    rows, now = folder.db.execute(query).fetchall(), time.time()
    for row in rows:
        if row["due_at"] <= now:
            end(folder, row["id"], "expired")
    return [dict(row) for row in rows if row["due_at"] > now and row["model"] == folder.model]


def add_lines(folder: DataFolder, batch_id: str, before: int, lines: Sequence[Line]) -> bool:
    """Takes the input's next lines, after `before` of them. False if the batch wants no more."""
    with folder.transaction() as db:
        batch = find(folder, batch_id)
        if (batch["status"], batch["total"]) != (VALIDATING, before):
            return False
        folder.make_room(sum(len(line.body) for line in lines))
        failed = 0
        for line in lines:
            if fault := line.fault or _add_request(folder, batch_id, line):
                _add_fault(folder, batch, line, "invalid_request", str(fault), fault.param)
                failed += 1
        db.execute(
            "UPDATE batches SET total = total + ?, failed = failed + ? WHERE id = ?", [len(lines), failed, batch_id]
        )
        return True


def begin(folder: DataFolder, batch_id: str) -> None:
    """Once all the input has been read."""
    with folder.transaction() as db:
        batch = find(folder, batch_id)
        if batch["status"] != VALIDATING:
            return
        if batch["total"] > batch["failed"]:
            values = IN_PROGRESS, int(time.time()), batch_id
            db.execute("UPDATE batches SET status = ?, in_progress_at = ? WHERE id = ?", values)
        elif first := files.results_after(folder, batch["error_file_id"], 0)[1].partition(b"\n")[0]:
            result = json.loads(first)
            why = f"No line of the input is a request. Line {result['line']}: {result['error']['message']}"
            _end(folder, batch, "failed", why)
        else:
            _end(folder, batch, "failed", "The input file is empty.")


def requests_after(folder: DataFolder, batch_id: str, line: int, share: int, shares: int) -> list[Line]:
    """The next few that have no result, of one share of the lines."""
    query = "SELECT * FROM requests WHERE batch_id = ? AND line > ? AND line % ? = ? ORDER BY line LIMIT ?"
    rows = folder.db.execute(query, [batch_id, line, shares, share, _REQUESTS_AT_ONCE])
    lines, size = [], 0
    while size < files.PIECE_BYTES and (row := rows.fetchone()):
        lines.append(Line(row["line"], json.loads(row["custom_id"]), row["body"]))
        size += len(row["body"])
    rows.close()
    return lines


def add_result(folder: DataFolder, batch_id: str, line: Line, response: Json, usage: Usage) -> bool:
    """False once the batch has ended."""
    content, is_ok = _result(line, response, None), response["status_code"] == 200
    with folder.transaction() as db:
        if db.execute("DELETE FROM requests WHERE batch_id = ? AND line = ?", [batch_id, line.number]).rowcount:
            folder.make_room(len(content))
            added = usage._asdict() | {"completed" if is_ok else "failed": 1}
            sums = ", ".join(f"{name} = {name} + :{name}" for name in added)
            db.execute(f"UPDATE batches SET {sums} WHERE id = :id", added | {"id": batch_id})
            batch = find(folder, batch_id)
            file_id = batch["output_file_id" if is_ok else "error_file_id"]
            db.execute("INSERT INTO results VALUES (?, ?, ?)", [file_id, line.number, content])
            if batch["completed"] + batch["failed"] == batch["total"]:
                _end(folder, batch, "completed")
        return find(folder, batch_id)["ended_at"] is None


def end(folder: DataFolder, batch_id: str, status: str, failure: str | None = None) -> Json:
    """Unless it has ended already."""
    with folder.transaction():
        if (batch := find(folder, batch_id))["ended_at"] is None:
            _end(folder, batch, status, failure)
        return find(folder, batch_id)


def _end(folder: DataFolder, batch: Json, status: str, failure: str | None = None) -> None:
    db, batch_id = folder.db, batch["id"]
    for row in db.execute("SELECT line, custom_id FROM requests WHERE batch_id = ?", [batch_id]):
        line = Line(row["line"], json.loads(row["custom_id"]))
        _add_fault(folder, batch, line, f"batch_{status}", _UNANSWERED[status])
    unanswered = db.execute("DELETE FROM requests WHERE batch_id = ?", [batch_id]).rowcount
    for kind in ("output", "error"):
        file_id = batch[f"{kind}_file_id"]
        if size := db.execute("SELECT sum(length(content)) FROM results WHERE file_id = ?", [file_id]).fetchone()[0]:
            files.add(folder, file_id, f"{batch_id}_{kind}.jsonl", files.OUTPUT, size, batch["output_seconds"])
    db.execute(
        "UPDATE batches SET status = ?, failure = ?, failed = failed + ?, ended_at = ?, expires_at = ? WHERE id = ?",
        [status, failure, unanswered, int(time.time()), folder.expiry(), batch_id],
    )


def _add_request(folder: DataFolder, batch_id: str, line: Line) -> Refusal | None:
    values = batch_id, line.number, json.dumps(line.custom_id), line.body
    if folder.db.execute("INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?)", values).rowcount:
        return None
    query = "SELECT line FROM requests WHERE batch_id = ? AND custom_id = ?"
    (first,) = folder.db.execute(query, [batch_id, values[2]]).fetchone()
    return Refusal("custom_id", f"is that of line {first}; each line needs its own")


def _add_fault(folder: DataFolder, batch: Json, line: Line, code: str, message: str, param: str | None = None) -> None:
    content = _result(line, None, {"code": code, "message": message, "param": param})
    folder.db.execute("INSERT INTO results VALUES (?, ?, ?)", [batch["error_file_id"], line.number, content])


def _result(line: Line, response: Json | None, error: Json | None) -> bytes:
    labels = {"id": f"batch_req_{new_id()}", "custom_id": line.custom_id, "line": line.number}
    return to_json(labels | {"response": response, "error": error}) + b"\n"
