"""A record as the rows of a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.core.errors import StartupError, brief
from ferrule.core.types import Json
from ferrule.extraction.schema import Schema

OK = "ok"
ITEM, ITEMS = "item", "items"  # its number, and how many the record has


@dataclass(frozen=True)
class Items:
    """The list whose items each get a row."""

    field: str
    members: Sequence[str]  # none if its items are no objects

    @classmethod
    def of(cls, schema: Schema, name: str) -> Items:
        lists = [each for each, field in schema.fields.items() if field.is_list]
        if name not in lists:
            raise StartupError(
                f"--row-per needs a field that is a list; the schema has {brief(lists) if lists else 'none'}."
            )
        return cls(name, schema.fields[name].item_members)


class Columns:
    """`data` holds the whole answer as JSON, and each of its fields has a column too, for people. So does `fields`."""

    def __init__(
        self,
        schema: Json,
        kept: Sequence[str],
        details: Sequence[str] = (),
        items: Items | None = None,
    ) -> None:
        properties = schema.get("properties")
        self._fields, self._kept, self.items = list(properties) if isinstance(properties, dict) else [], kept, items
        self.row_per = items.field if items else None
        self._shared = [name for name in self._fields if name != self.row_per]
        own = [*(f"input.{name}" for name in kept), *(f"data.{name}" for name in self._shared)]
        if items:
            own += [ITEM, ITEMS, *([f"data.{items.field}.{name}" for name in items.members] or [f"data.{items.field}"])]
        self._details = details
        evidence = [*(f"confidence.{name}" for name in self._fields), "fields"] if details else []
        self.names = ["row", "status", *self._details, *own, "data", *evidence]

    def rows(self, result: Json) -> list[list[object]]:
        """Only the first has the long cells: `text`, `data` and `fields`."""
        data = result["data"] if isinstance(result["data"], dict) else {}
        before = [result["row"], result["status"], *(result[name] for name in self._details)]
        before += [*(result["input"].get(name) for name in self._kept), *map(data.get, self._shared)]
        after: list[object] = [json.dumps(result["data"], ensure_ascii=False) if result["status"] == OK else ""]
        if self._details:
            after += [result["fields"].get(name, {}).get("confidence") for name in self._fields]
            after.append(json.dumps(result["fields"], ensure_ascii=False))
        first, *rest = ([*before, *own, *after] for own in self._item_cells(data))
        long = {self.names.index(name) for name in ("text", "data", "fields") if name in self.names}
        return [first, *([None if at in long else cell for at, cell in enumerate(row)] for row in rest)]

    def _item_cells(self, data: Json) -> list[list[object]]:
        if not self.items:
            return [[]]
        members, items = self.items.members, data.get(self.items.field) or []
        cells = [[each.get(name) if isinstance(each, dict) else None for name in members] or [each] for each in items]
        numbered: list[list[object]] = [[number, len(items), *own] for number, own in enumerate(cells, 1)]
        return numbered or [[0, 0, *[None] * (len(members) or 1)]]
