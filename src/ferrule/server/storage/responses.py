"""Stored responses and chat completions."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import MAX_BODY_BYTES, TooLarge, to_json


def add(folder: DataFolder, reply: Json, input_items: Sequence[object] | None) -> None:
    """A response holds its whole conversation, so that it outlives those before it."""
    content, seen = to_json(reply), None if input_items is None else to_json(input_items)
    with folder.transaction() as db:
        folder.make_room(len(content) + len(seen or b""))
        values = reply["id"], folder.expiry(), content, seen
        if not db.execute("INSERT OR IGNORE INTO responses VALUES (?, ?, ?, ?)", values).rowcount:
            raise Refusal("request_id", "is that of a stored response; give another, or none")
        db.executemany(
            "INSERT INTO items VALUES (?, ?)", [(item["id"], reply["id"]) for item in reply.get("output", ())]
        )


def reply_of(folder: DataFolder, param: str, response_id: str, is_chat: bool) -> bytes:
    reply: bytes = _find(folder, param, response_id, is_chat)["reply"]
    return reply


def delete(folder: DataFolder, param: str, response_id: str, is_chat: bool) -> None:
    _find(folder, param, response_id, is_chat)
    folder.db.execute("DELETE FROM responses WHERE id = ?", [response_id])
    folder.erase_deleted()


def conversation(folder: DataFolder, response_id: str) -> list[Any]:
    row = _find(folder, "previous_response_id", response_id, False)
    return [*json.loads(row["input"]), *json.loads(row["reply"])["output"]]


def items(folder: DataFolder, item_ids: Sequence[str]) -> list[Json]:
    query = "SELECT reply FROM items JOIN responses ON response_id = responses.id WHERE items.id = ? AND expires_at > ?"
    found, size = [], 0
    for item_id in item_ids:
        if (row := folder.db.execute(query, [item_id, time.time()]).fetchone()) is None:
            raise NotFound("input", f"refers to an item that is not stored, or has expired: {brief(item_id)}")
        if (size := size + len(row["reply"])) > MAX_BODY_BYTES:
            raise TooLarge("input", f"refers to more than {MAX_BODY_BYTES} bytes of stored responses")
        found += [item for item in json.loads(row["reply"])["output"] if item["id"] == item_id]
    return found


def _find(folder: DataFolder, param: str, response_id: str, is_chat: bool) -> Json:
    query = "SELECT reply, input FROM responses WHERE id = ? AND expires_at > ? AND (input IS NULL) = ?"
    if (row := folder.db.execute(query, [response_id, time.time(), is_chat]).fetchone()) is None:
        raise NotFound(param, f"is not stored, or has expired: {brief(response_id)}")
    return dict(row)
