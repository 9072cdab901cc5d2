"""The child process that reads a file for a server. It takes a line of JSON and then the file, and gives JSON."""

from __future__ import annotations

import json
import signal
import sys
from dataclasses import replace

from ferrule.core.errors import StartupError
from ferrule.core.memory_limit import limit_memory
from ferrule.core.types import Json
from ferrule.readers.options import ReadOptions
from ferrule.readers.rows import open_rows, with_documents_read

REFUSED = 3  # the exit status, with the reason as the output
SECONDS = 60
_MOST_ROWS, _MOST_CHARACTERS, _MOST_UNPACKED_MB = 10_000, 10_000_000, 256
_MOST_MEMORY = 1 << 30


def _read(name: str, options: ReadOptions) -> Json:
    found, size = list[Json](), 0
    with open_rows("-", replace(options, max_input_mb=_MOST_UNPACKED_MB), called=name) as rows:
        for row in with_documents_read(rows) if rows.has_documents else rows:
            found.append({"place": row.place, "text": row.text, "fault": row.fault})
            if row.document and row.fault:
                raise StartupError(f"{row.fault}.")
            size += len(row.text)
            if len(found) > _MOST_ROWS or size > _MOST_CHARACTERS:
                limits = f"{_MOST_ROWS} rows or {_MOST_CHARACTERS} characters"
                raise StartupError(f"{name} has more than {limits}; split it, or give it to `ferrule extract`.")
        if not found:
            raise StartupError(f"{name} has no rows.")
        return {"rows": found, "notices": rows.source.notices}


def main() -> int:
    signal.alarm(SECONDS + 5)  # in case the server is no longer there to end this process
    limit_memory(_MOST_MEMORY)
    order = json.loads(sys.stdin.buffer.readline())
    try:
        print(json.dumps(_read(order["name"], ReadOptions(**order["options"]))))
    except StartupError as error:
        print(json.dumps(str(error)))
        return REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
