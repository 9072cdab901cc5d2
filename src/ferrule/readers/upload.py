"""The child process that reads a table for a server. It takes the path and options as JSON, and gives JSON."""

from __future__ import annotations

import json
import signal
import sys
from dataclasses import replace

from ferrule.core.errors import StartupError
from ferrule.core.memory_limit import limit_memory
from ferrule.core.types import Json
from ferrule.readers.entries import NoSuchColumn, look_up
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows, with_documents_read

REFUSED = 3  # the exit status, with the reason as the output
SECONDS = 60
_MOST_ROWS, _MOST_CHARACTERS, _MOST_UNPACKED_MB = 20_000, 20_000_000, 256
_ROWS_FOR_A_GUESS = 200
_MOST_MEMORY = 1 << 30


def _read(path: str, name: str, options: ReadOptions) -> Json:
    """If no column is named and none is called "text", the texts are in the one that holds the most."""
    try:
        return _rows(path, name, options)
    except NoSuchColumn as error:
        if options.columns or not error.present:
            raise
        present = error.present
    rows = _rows(path, name, replace(options, columns=present[:1]))["rows"]

    def size(column: str) -> int:
        cells = (look_up(row["fields"], column) for row in rows[:_ROWS_FOR_A_GUESS])
        return sum(len(cell) for cell in cells if isinstance(cell, str))

    return _rows(path, name, replace(options, columns=[max(present, key=size)]))


def _rows(path: str, name: str, options: ReadOptions) -> Json:
    found, size = list[Json](), 0
    with open_rows(path, replace(options, max_input_mb=_MOST_UNPACKED_MB, reads_all_columns=True), name) as rows:
        for row in with_documents_read(rows) if rows.has_documents else rows:
            if row.document and row.fault:
                raise StartupError(f"{row.fault}.")
            fields = {} if rows.has_documents else row.fields
            found.append({"place": row.place, "text": row.text, "fault": row.fault, "fields": fields})
            size += max(len(row.text), sum(len(str(cell)) for cell in fields.values()))
            if len(found) > _MOST_ROWS or size > _MOST_CHARACTERS:
                limits = f"{_MOST_ROWS} rows or {_MOST_CHARACTERS} characters"
                raise StartupError(f"{name} has more than {limits}; split it, or give it to `ferrule extract`.")
        if not found:
            raise StartupError(f"{name} has no rows.")
        column = rows.reader.text_columns[0]
        return {"rows": found, "format": rows.format, "column": column, "notices": rows.source.notices}


def main() -> int:
    signal.alarm(SECONDS + 5)  # in case the server is no longer there to end this process
    limit_memory(_MOST_MEMORY)
    order = json.load(sys.stdin)
    try:
        print(json.dumps(_read(order["path"], order["name"], ReadOptions(**order["options"])), default=str))
    except StartupError as error:
        print(json.dumps(str(error)))
        return REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
