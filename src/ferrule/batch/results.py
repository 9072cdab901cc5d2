"""The two output formats. Each can tell a whole record from one that a crash has cut."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ferrule.core.errors import StartupError
from ferrule.core.types import Json

OK = "ok"
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")


@dataclass(frozen=True)
class Written:
    is_ok: bool
    raw: bytes


class JsonLines:
    header = b""

    def encode(self, result: Json) -> bytes:
        return json.dumps(result, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"

    def read(self, path: Path) -> Iterator[Written]:
        """The whole records. Only the last can be cut; any other damage means that the file was edited."""
        with path.open("rb") as file:
            head = file.read(len(self.header))
            if not self.header.startswith(head):
                raise _edited(path, "its header")
            for expected, raw in enumerate(self._whole_records(file), 1):
                try:
                    row, status = self._row_and_status(raw.decode())
                except (ValueError, LookupError, TypeError, csv.Error):
                    row, status = None, None
                if row != expected:
                    raise _edited(path, f"row {expected}")
                yield Written(status == OK, raw)

    def _whole_records(self, file: BinaryIO) -> Iterator[bytes]:
        return (line for line in file if line.endswith(b"\n"))

    def _row_and_status(self, text: str) -> tuple[Any, Any]:
        result = json.loads(text)
        return result["row"], result["status"]


class Csv(JsonLines):
    """`data` holds the whole answer as JSON, and each of its fields has a column too, for people."""

    def __init__(self, schema: Json, kept: Sequence[str]) -> None:
        csv.field_size_limit(1 << 30)
        properties = schema.get("properties")
        self._fields, self._kept = list(properties) if isinstance(properties, dict) else [], kept
        names = [*(f"input.{name}" for name in kept), *(f"data.{name}" for name in self._fields)]
        self.header = _line(["row", "status", *names, "data"])

    def encode(self, result: Json) -> bytes:
        data = result["data"]
        cells = [result["row"], result["status"], *(result["input"].get(name) for name in self._kept)]
        cells += [data.get(name) if isinstance(data, dict) else None for name in self._fields]
        return _line([*map(_cell, cells), json.dumps(data, ensure_ascii=False) if result["status"] == OK else ""])

    def _whole_records(self, file: BinaryIO) -> Iterator[bytes]:
        record = b""
        for line in file:
            record += line
            if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
                yield record
                record = b""

    def _row_and_status(self, text: str) -> tuple[Any, Any]:
        row, status, *_ = next(csv.reader(io.StringIO(text, newline="")))
        return int(row), status


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value  # or a spreadsheet would run it
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value


def _line(cells: list[object]) -> bytes:
    csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue().encode(errors="backslashreplace")


def _edited(path: Path, where: str) -> StartupError:
    return StartupError(
        f"{path} was changed at {where}, so it cannot be resumed; choose another output, or --overwrite."
    )
