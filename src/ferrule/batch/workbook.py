"""An .xlsx output."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterable
from typing import IO

from ferrule.batch.columns import Columns
from ferrule.batch.export import Export
from ferrule.batch.files import OutputFiles
from ferrule.core.errors import StartupError
from ferrule.core.types import Json

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = (1 << 20) - 1, 1 << 14, 32_767
_EXACT_DIGITS = 15
_CUT = " [cut]"
# What XML cannot hold is written _xHHHH_, and so is the "_" of a text that already looks like that.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Workbook(Export):
    def __init__(self, columns: Columns, total: int) -> None:
        self._columns, self.row_per = columns, columns.row_per
        if total > _MOST_ROWS or len(self._columns.names) > _MOST_COLUMNS:
            raise StartupError(f"A sheet holds {_MOST_ROWS} rows and {_MOST_COLUMNS} columns; name a .csv output.")

    def render(self, files: OutputFiles, file: IO[bytes]) -> None:
        results = (json.loads(record.raw) for record in self.read(files.rows))
        cut_rows = write_workbook(self._columns, results, file, f" {files.rows} has the records.")
        if cut_rows:
            print(
                f"A cell holds {_LONGEST_CELL} characters, so {len(cut_rows)} rows are cut in {files.output}, "
                f"from row {cut_rows[0]} on; {files.rows} has them whole.",
                file=sys.stderr,
            )


def write_workbook(columns: Columns, results: Iterable[Json], file: IO[bytes], advice: str = "") -> list[int]:
    """Gives the rows in which a cell had to be cut. `advice` ends the error for too many rows."""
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

    sheet.append([cell(_storable(name)) for name in columns.names])
    for count, cells in enumerate((cells for result in results for cells in columns.rows(result)), 1):
        if count > _MOST_ROWS:
            raise StartupError(f"A sheet holds {_MOST_ROWS} rows; name a .csv output.{advice}")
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
