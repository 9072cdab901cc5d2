"""The lines of a batch's output and error files."""

from __future__ import annotations

import hashlib

from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import to_json
from ferrule.serving.service import new_id

PIECE_BYTES = 256 << 10
_WHY_UNANSWERED = {
    "cancelled": "The batch was cancelled before this line was answered.",
    "expired": "The batch's completion_window ended before this line was answered.",
    "failed": "The batch failed before this line was answered.",
}
_OUTCOMES = {
    ending: to_json({"response": None, "error": {"code": f"batch_{ending}", "message": message, "param": None}})[1:]
    for ending, message in _WHY_UNANSWERED.items()
}


def line_for(custom_id: object, number: int, response: Json | None, error: Json | None) -> bytes:
    labels = {"id": f"batch_req_{new_id()}", "custom_id": custom_id, "line": number}
    return to_json(labels | {"response": response, "error": error}) + b"\n"


def add(folder: DataFolder, file_id: str, number: int, content: bytes) -> None:
    folder.db.execute("INSERT INTO results (file_id, line, content) VALUES (?, ?, ?)", [file_id, number, content])


def add_unanswered(folder: DataFolder, file_id: str, lines: list[tuple[int, str]], ending: str) -> None:
    """Each by its number and its `custom_id` as JSON. It takes less room than its request, so a full disk has that."""
    rows = [(file_id, number, f'"custom_id":{name},"line":{number}'.encode(), ending) for number, name in lines]
    folder.db.executemany("INSERT INTO results (file_id, line, content, ending) VALUES (?, ?, ?, ?)", rows)


def size_of(folder: DataFolder, file_id: str) -> int:
    query = "SELECT ending, count(*), sum(length(content)) FROM results WHERE file_id = ? GROUP BY ending"
    kinds = folder.db.execute(query, [file_id])
    return sum(size + count * len(_whole(file_id, b"", ending)) for ending, count, size in kinds)


def after(folder: DataFolder, file_id: str, line: int) -> tuple[int, bytes]:
    """The next piece of an output file, and the number of its last line. The piece is empty at the end."""
    query = "SELECT line, content, ending FROM results WHERE file_id = ? AND line > ? ORDER BY line"
    piece, rows = bytearray(), folder.db.execute(query, [file_id, line])
    while len(piece) < PIECE_BYTES and (row := rows.fetchone()):
        line = row["line"]
        piece += _whole(file_id, row["content"], row["ending"])
    rows.close()
    return line, bytes(piece)


def _whole(file_id: str, content: bytes, ending: str | None) -> bytes:
    if ending is None:
        return content
    own_id = hashlib.sha256(file_id.encode() + content).hexdigest()[:32]  # the same in each download
    return b'{"id":"batch_req_%s",%s,%s\n' % (own_id.encode(), content, _OUTCOMES[ending])
