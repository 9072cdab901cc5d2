"""The output formats that are written row by row. Each can tell a whole record from one that a crash has cut."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ferrule.batch.columns import ITEM, ITEMS, OK, Columns
from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.readers.formulas import guarded, unguarded

_JSON_COLUMNS = ("row", "review", "confidence", "calibrated", "data", "fields")
_STARTS = (b'{"row": 1,', b'[\n{"row": 1,', b'"row","status"')


@dataclass(frozen=True)
class Written:
    is_ok: bool
    raw: bytes


class JsonLines:
    header = b""
    row_per: str | None = None  # the list whose items each get a row of a table

    def check(self, data: object) -> None:
        """Raises `ValueError` for a record that the format cannot hold."""

    def encode(self, result: Json) -> bytes:
        return json.dumps(result, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"

    def decode(self, raw: bytes) -> Json:
        """The result that a whole record holds."""
        result: Json = json.loads(raw)
        return result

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


class JsonArray(JsonLines):
    """A record a line. The last one brings the closing bracket, so the file is JSON only once it is whole."""

    header, _END = b"[\n", b"\n]\n"

    def __init__(self, total: int) -> None:
        self._total = total

    def encode(self, result: Json) -> bytes:
        return super().encode(result).removesuffix(b"\n") + (self._END if result["row"] == self._total else b",\n")

    def decode(self, raw: bytes) -> Json:
        return super().decode(raw.removesuffix(b",\n").removesuffix(self._END))

    def _whole_records(self, file: BinaryIO) -> Iterator[bytes]:
        for line in super()._whole_records(file):
            if line.endswith(b",\n"):
                yield line
            elif (rest := file.readline()).endswith(b"\n"):
                yield line + rest

    def _row_and_status(self, text: str) -> tuple[Any, Any]:
        return super()._row_and_status(text.removesuffix(",\n").removesuffix(self._END.decode()))


class Csv(JsonLines):
    def __init__(self, columns: Columns) -> None:
        csv.field_size_limit(1 << 30)
        self._columns, self.row_per = columns, columns.row_per
        self.header = _line([*self._columns.names])

    def encode(self, result: Json) -> bytes:
        rows = (zip(self._columns.names, cells, strict=True) for cells in self._columns.rows(result))
        return b"".join(
            _line([cell if name == "data" else _cell(cell, is_exact=name == "text") for name, cell in cells])
            for cells in rows
        )

    def decode(self, raw: bytes) -> Json:
        """Of a record with details. Kept values come back as text."""
        row = next(csv.reader(io.StringIO(raw.decode(), newline="")))
        cells = {name: unguarded(cell) for name, cell in zip(self._columns.names, row, strict=True)}
        kept = {name.removeprefix("input."): cell for name, cell in cells.items() if name.startswith("input.")}
        parsed = {name: json.loads(cells.get(name) or "null") for name in _JSON_COLUMNS}
        return parsed | {"status": cells["status"], "text": cells["text"], "input": kept, "source": cells.get("source")}

    def _whole_records(self, file: BinaryIO) -> Iterator[bytes]:
        record = row = b""
        for line in file:
            row += line
            if row.endswith(b"\n") and row.count(b'"') % 2 == 0:
                record, is_last, row = record + row, self._is_last(row), b""
                if is_last:
                    yield record
                    record = b""

    def _is_last(self, row: bytes) -> bool:
        """Of its record's rows."""
        if not self.row_per:
            return True
        cells = next(csv.reader(io.StringIO(row.decode(errors="replace"), newline="")), [])
        named = dict(zip(self._columns.names, cells, strict=False))
        return named.get(ITEM) == named.get(ITEMS)

    def _row_and_status(self, text: str) -> tuple[Any, Any]:
        row, status, *_ = next(csv.reader(io.StringIO(text, newline="")))
        return int(row), status


def begins_like_output(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(16)
    return any(head.startswith(start) or start.startswith(head) for start in _STARTS)


def _cell(value: object, is_exact: bool) -> object:
    """An exact text gets a guard even if it seems to have one, so that taking one off always restores it."""
    if isinstance(value, str):
        return guarded(value, is_exact)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value


def _line(cells: list[object]) -> bytes:
    csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue().encode(errors="backslashreplace")


def _edited(path: Path, where: str) -> StartupError:
    return StartupError(
        f"{path} was changed at {where}, so it cannot be resumed; choose another output, or --overwrite."
    )
