"""A table's rows, by the names in its header."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ferrule.readers.entries import Entry
from ferrule.readers.headers import TableRow


def table_entries(header: TableRow, rows: Iterable[TableRow]) -> Iterator[Entry]:
    names = [name.strip() for name in header.cells]
    for row in rows:
        place, cells = f"line {row.line}", [cell.strip() for cell in row.cells]
        if row.fault:
            yield Entry(place, fault=row.fault)
        elif any(cells[len(names) :]):
            yield Entry(place, fault=f"it has {len(cells)} cells, and the header has {len(names)}; quote its text")
        elif cells == names and header.filled > 1:
            yield Entry(place, fault="it repeats the header")
        else:
            yield Entry(place, dict(zip(names, cells, strict=False)))
