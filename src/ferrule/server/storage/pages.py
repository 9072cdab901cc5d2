"""Lists of files and of batches, a page at a time."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass
from typing import Literal

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage.folder import DataFolder


@dataclass(frozen=True)
class Page:
    limit: int
    after: str | None = None
    is_ascending: bool = False


def ordered_id(prefix: str) -> str:
    """Such ids sort by age, so a client can list on after one that it has just deleted."""
    return f"{prefix}{time.time_ns():016x}{secrets.token_hex(8)}"


def rows_of(
    folder: DataFolder, owner: str, table: Literal["files", "batches"], page: Page, purpose: str | None
) -> list[Json]:
    """One more than the page holds, if there are more."""
    if page.after is not None and not page.after.startswith("file-" if table == "files" else "batch_"):
        raise Refusal("after", f"should be an id from this list, but is {brief(page.after)}")
    conditions = ["(expires_at IS NULL OR expires_at > ?)", "owner IN (?, ?)"]
    values: list[object] = [time.time(), *folder.owners(owner)]
    for condition, value in (("id > ?" if page.is_ascending else "id < ?", page.after), ("purpose = ?", purpose)):
        if value:
            conditions.append(condition)
            values.append(value)
    order = "ASC" if page.is_ascending else "DESC"
    query = f"SELECT * FROM {table} WHERE {' AND '.join(conditions)} ORDER BY id {order} LIMIT ?"
    return [dict(row) for row in folder.db.execute(query, [*values, page.limit + 1])]
