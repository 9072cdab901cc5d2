"""One sheet of an .xlsx workbook, with each cell as text."""

from __future__ import annotations

import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import openpyxl

from ferrule.core.errors import FerruleError, StartupError, brief, first_line
from ferrule.readers.cells import merged_ranges, shown
from ferrule.readers.entries import Entry, plain
from ferrule.readers.headers import ROWS_SAMPLED, TableRow, find_header
from ferrule.readers.source import MEGABYTE, Source, check_expansion, check_size
from ferrule.readers.tables import table_entries

_MOST_UNPACKED = 512 * MEGABYTE  # a workbook's strings are all held in memory
_MOST_ROWS = 1 << 20
_NO_RESULT = "it has a formula with no saved result; open the workbook in a spreadsheet, and save it"

# They concern parts that are not read here, such as styles and data validation.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")


class SheetReader:
    def __init__(self, source: Source) -> None:
        self._source, self.text_columns = source, source.options.text_columns
        self._check_sizes()
        self._sheet = self._choose_sheet()
        _, self._header = find_header(source, {self._sheet: list(islice(self._rows(), ROWS_SAMPLED))})

    def __iter__(self) -> Iterator[Entry]:
        return table_entries(self._header, self._rows_below_header())

    def _rows_below_header(self) -> Iterator[TableRow]:
        width = len(self._header.cells)
        texts, kept = (
            {index for index, name in enumerate(self._header.cells) if plain(name) in {*map(plain, names)}}
            for names in (self.text_columns, self._source.options.keep)
        )
        for row in self._rows(texts, kept, width):
            if row.line > self._header.line:  # a note beside the table has shifted no cell, as a comma in CSV would
                yield TableRow(row.line, row.line, (row.cells + [""] * width)[:width], row.fault)

    def _check_sizes(self) -> None:
        source = self._source
        with self._reading(), zipfile.ZipFile(source.path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_size(source.name, unpacked, source.options)
        check_expansion(source.name, source.path.stat().st_size, unpacked, "save the sheet as CSV")
        if unpacked > _MOST_UNPACKED:
            raise StartupError(f"{source.name} unpacks to over {_MOST_UNPACKED // MEGABYTE} MB; save the sheet as CSV.")

    def _choose_sheet(self) -> str:
        name, wanted = self._source.name, self._source.options.sheet
        with self._reading(), self._workbook() as workbook:
            titles: list[str] = [sheet.title for sheet in workbook.worksheets]
            if wanted:
                found = [wanted] if wanted in titles else [title for title in titles if plain(title) == plain(wanted)]
            else:
                found = [sheet.title for sheet in workbook.worksheets if _is_in_use(sheet)]
                if len(found) > 1 and len(fitting := [each for each in found if self._has_text(workbook[each])]) == 1:
                    self._source.notices.append(f"Of the sheets of {name}, only {fitting[0]!r} has the column.")
                    found = fitting
        if len(found) == 1:
            return found[0]
        problem = f"no sheet {wanted!r}" if wanted else "several sheets" if found else "no rows in a visible sheet"
        raise StartupError(f"{name} has {problem}; give --sheet with one of {brief(titles, 300)}.")

    def _has_text(self, sheet: Any) -> bool:
        rows = islice((row for _, row in _numbered(sheet) if row), ROWS_SAMPLED)
        return any({*map(plain, self.text_columns)} <= {plain(str(cell.value)) for cell in row} for row in rows)

    def _rows(self, read: Collection[int] = (), kept: Collection[int] = (), width: int = 0) -> Iterator[TableRow]:
        """openpyxl gives a cell's formula or its result, so the results are read only once a formula is met.

        Within `width`, a merged cell's value is in each row and column that it covers.
        """
        with self._reading(), ExitStack() as stack:
            results: Iterator[tuple[int, Any]] | None = None
            sheet, above = stack.enter_context(self._workbook())[self._sheet], dict[int, tuple[int, str]]()
            for line, cells in _numbered(sheet):
                fault = None
                if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                    results = results or _numbered(stack.enter_context(self._workbook(True))[self._sheet])
                    cells = next(row for number, row in results if number == line)
                    # A formula that gave an empty text has the type of a string.
                    unsaved = {at for at in formulas if cells[at].value is None and cells[at].data_type == "n"}
                    fault = _NO_RESULT if unsaved & {*read, *kept} else None
                texts = [shown(cell) for cell in cells]
                if errors := [texts[at] for at in read if at < len(cells) and cells[at].data_type == "e"]:
                    fault = f"it has the error {errors[0]} in place of a value"
                for first, last, bottom in self._merged.get(line, ()) if width and line > self._header.line else ():
                    above |= dict.fromkeys(range(first, min(last, width)), (bottom, "".join(texts[first : first + 1])))
                if fault or any(map(str.strip, texts)):
                    yield TableRow(line, line, _with_merged(texts, above, line), fault)

    @cached_property
    def _merged(self) -> dict[int, list[tuple[int, int, int]]]:
        """By its first line, each range's columns as a slice, and its last line."""
        merged = defaultdict(list)
        with self._workbook() as workbook, workbook[self._sheet]._get_source() as xml:
            for left, top, right, bottom in merged_ranges(xml):
                merged[top].append((left - 1, right, bottom))
        return merged

    @contextmanager
    def _workbook(self, gives_results: bool = False) -> Iterator[Any]:
        with (
            self._source.path.open("rb") as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=gives_results, keep_links=False)) as book,
        ):
            yield book

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FerruleError:
            raise
        except Exception as error:  # openpyxl lets through whatever a damaged part causes
            raise StartupError(
                f"{self._source.name} is no .xlsx workbook, or is damaged ({first_line(error)}); "
                "save it as .xlsx or CSV."
            ) from None


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if line > _MOST_ROWS:
            raise ValueError("it has more rows than a sheet can")
        yield line, cells


def _is_in_use(sheet: Any) -> bool:
    return sheet.sheet_state == "visible" and any(cell.value is not None for _, row in _numbered(sheet) for cell in row)


def _with_merged(texts: list[str], merged: dict[int, tuple[int, str]], line: int) -> list[str]:
    """`merged` has, by column, the last line and the text of the latest range there."""
    covered = {column: text for column, (bottom, text) in merged.items() if line <= bottom}
    texts += [""] * (max(covered, default=0) + 1 - len(texts))
    return [covered.get(column, text) for column, text in enumerate(texts)] if covered else texts
