"""Stored responses and chat completions."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from contextlib import suppress

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import MAX_BODY_BYTES, TooLarge, to_json


def add(folder: DataFolder, owner: str, reply: Json, input_items: Sequence[object] | None) -> None:
    """A response holds its whole conversation, so that it outlives those before it."""
    content, seen, row_id = to_json(reply), None if input_items is None else to_json(input_items), owner + reply["id"]
    with folder.transaction() as db:
        folder.require_room(len(content) + len(seen or b""))
        query = "INSERT OR IGNORE INTO responses (id, expires_at, reply, input, owner) VALUES (?, ?, ?, ?, ?)"
        if not db.execute(query, [row_id, folder.expiry(), content, seen, owner]).rowcount:
            raise Refusal("request_id", "is that of a stored response; give another, or none")
        db.executemany("INSERT INTO items VALUES (?, ?)", [(item["id"], row_id) for item in reply.get("output", ())])


def reply_of(folder: DataFolder, owner: str, param: str, response_id: str, is_chat: bool) -> bytes:
    reply: bytes = _find(folder, owner, param, response_id, is_chat)["reply"]
    _items_in(reply, "choices" if is_chat else "output", param)
    return reply


def delete(folder: DataFolder, owner: str, param: str, response_id: str, is_chat: bool) -> None:
    row_id = _find(folder, owner, param, response_id, is_chat)["id"]
    folder.freeing(lambda: folder.db.execute("DELETE FROM responses WHERE id = ?", [row_id]))
    folder.erase_deleted()


def conversation(folder: DataFolder, owner: str, response_id: str) -> list[Json]:
    row = _find(folder, owner, param := "previous_response_id", response_id, False)
    return _items_in(row["input"], None, param) + _items_in(row["reply"], "output", param)


def items(folder: DataFolder, owner: str, item_ids: Sequence[str]) -> list[Json]:
    query = (
        "SELECT CAST(reply AS BLOB) AS reply FROM items JOIN responses ON response_id = responses.id "
        "WHERE items.id = ? AND expires_at > ? AND owner IN (?, ?)"
    )
    found, size = [], 0
    for item_id in item_ids:
        if (row := folder.db.execute(query, [item_id, time.time(), *folder.owners(owner)]).fetchone()) is None:
            raise NotFound("input", f"refers to an item that is not stored, or has expired: {brief(item_id)}")
        if (size := size + len(row["reply"])) > MAX_BODY_BYTES:
            raise TooLarge("input", f"refers to more than {MAX_BODY_BYTES} bytes of stored responses")
        output = _items_in(row["reply"], "output", "input")
        if (item := next((item for item in output if item.get("id") == item_id), None)) is None:
            raise _damaged("input")
        found.append(item)
    return found


def _find(folder: DataFolder, owner: str, param: str, response_id: str, is_chat: bool) -> Json:
    query = (
        "SELECT id, CAST(reply AS BLOB) AS reply, CAST(input AS BLOB) AS input FROM responses "
        "WHERE id = ? AND owner = ? AND expires_at > ? AND (input IS NULL) = ?"
    )
    for each in folder.owners(owner):
        if row := folder.db.execute(query, [each + response_id, each, time.time(), is_chat]).fetchone():
            return dict(row)
    raise NotFound(param, f"is not stored, or has expired: {brief(response_id)}")


def _items_in(stored: bytes, key: str | None, param: str) -> list[Json]:
    """The list of objects that was stored, alone or under this key."""
    with suppress(ValueError, LookupError, TypeError):
        content = json.loads(stored) if key is None else json.loads(stored)[key]
        if isinstance(content, list) and all(isinstance(item, dict) for item in content):
            return content
    raise _damaged(param)


def _damaged(param: str) -> Refusal:
    return Refusal(param, "names a stored response that is damaged; delete it, and send its conversation again")
