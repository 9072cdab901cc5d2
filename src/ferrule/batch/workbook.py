"""An .xlsx output. Its rows are kept as JSON Lines, and the workbook is made from them once they are whole."""

from __future__ import annotations

import hashlib
import json
import math
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO

from ferrule.batch.columns import Columns
from ferrule.batch.files import OutputFiles, has_content, rewrite
from ferrule.batch.results import JsonLines
from ferrule.batch.state import AFRESH, State
from ferrule.core.errors import StartupError

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = (1 << 20) - 1, 1 << 14, 32_767
_EXACT_DIGITS = 15
_CUT = " [cut]"
# What XML cannot hold is written _xHHHH_, and so is the "_" of a text that already looks like that.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Workbook(JsonLines):
    def __init__(self, columns: Columns, total: int) -> None:
        self._columns, self.row_per = columns, columns.row_per
        if total > _MOST_ROWS or len(self._columns.names) > _MOST_COLUMNS:
            raise StartupError(f"A sheet holds {_MOST_ROWS} rows and {_MOST_COLUMNS} columns; name a .csv output.")

    def claim(self, files: OutputFiles, state: State, is_resumed: bool) -> State:
        """Notes which workbook may be replaced, so that what a user has typed into one is never lost."""
        if is_resumed and state.workbook is not None:
            _check_unedited(files, state)
        return replace(state, workbook=_digest(files.output))

    def publish(self, files: OutputFiles, state: State) -> None:
        with tempfile.TemporaryFile(prefix="ferrule-") as file:
            cut_rows = self._render(files.rows, file)
            file.seek(0)
            _check_unedited(files, state)
            replace(state, workbook=None).write(files)
            rewrite(files.output, file)
        replace(state, workbook=_digest(files.output)).write(files)
        if cut_rows:
            print(
                f"A cell holds {_LONGEST_CELL} characters, so {len(cut_rows)} rows are cut in {files.output}, "
                f"from row {cut_rows[0]} on; {files.rows} has them whole.",
                file=sys.stderr,
            )

    def _render(self, rows: Path, file: IO[bytes]) -> list[int]:
        """Gives the rows that have a cell which did not fit."""
        import openpyxl  # it is slow to import
        from openpyxl.cell import WriteOnlyCell

        book, cut_rows = openpyxl.Workbook(write_only=True), list[int]()
        sheet = book.create_sheet("Records")
        sheet.freeze_panes = "A2"

        def cell(value: object) -> object:
            if not isinstance(value, str):
                return value
            text = WriteOnlyCell(sheet, value if len(value) <= _LONGEST_CELL else _shortened(value))
            # The type keeps "=1+1" and "#N/A" text, and the format keeps them so when the cell is edited.
            text.data_type, text.number_format = "s", "@"
            return text

        sheet.append([cell(_storable(name)) for name in self._columns.names])
        table = (cells for record in self.read(rows) for cells in self._columns.rows(json.loads(record.raw)))
        for count, cells in enumerate(table, 1):
            if count > _MOST_ROWS:
                raise StartupError(f"A sheet holds {_MOST_ROWS} rows; name a .csv output. {rows} has the records.")
            values = [_storable(value) for value in cells]
            if any(isinstance(value, str) and len(value) > _LONGEST_CELL for value in values):
                cut_rows.append(count)
            sheet.append([cell(value) for value in values])
        book.save(file)
        return cut_rows


def _storable(value: object) -> object:
    """A number that a spreadsheet would round becomes text."""
    is_inexact = isinstance(value, int) and abs(value) >= 10**_EXACT_DIGITS
    if is_inexact or isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
        value = json.dumps(value, ensure_ascii=False)
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", value) if isinstance(value, str) else value


def _shortened(text: str) -> str:
    return text[: _LONGEST_CELL - len(_CUT)] + _CUT


def _digest(path: Path) -> str:
    if not has_content(path):
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_unedited(files: OutputFiles, state: State) -> None:
    if _digest(files.output) not in ("", state.workbook):
        raise StartupError(f"{files.output} has been edited since it was written; move it away, {AFRESH}.")
