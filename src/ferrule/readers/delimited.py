"""CSV and TSV, as spreadsheets, databases and people write them.

CleverCSV cannot serve. It finds no dialect under a title, splits a single column of prose at its commas, and settles
quotes that have two readings without a word.
"""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ferrule.core.errors import StartupError
from ferrule.readers.entries import Entry
from ferrule.readers.headers import ROWS_SAMPLED, TableRow, are_alike, find_header
from ferrule.readers.source import LONGEST_ROW, Line, Source
from ferrule.readers.tables import table_entries

_LINES_TRIED = 200
_FENCE = "```"
_AMOUNT = re.compile(r"\s*\d{1,3},(\d{3}|\d\d)\b")  # such as 1,250 or 12,50


class DelimitedReader:
    def __init__(self, source: Source, kind: str) -> None:
        self._source, self._quoting, self.text_columns = source, source.options.quoting, source.options.text_columns
        start = next(source.lines(), Line(0, "")).text
        stated = re.fullmatch(r'"?sep=(.)"?\s*', start)  # as Excel reads it
        delimiters = stated[1] if stated else "\t,;|" if kind == "tsv" else ",;\t|"
        first_line = source.options.header_line or (2 if stated else 1)
        samples = {each: [row for row, _ in islice(self._rows(each, first_line), ROWS_SAMPLED)] for each in delimiters}
        self._delimiter, self._header = find_header(source, samples)
        # As copied from a chat or a page of Markdown.
        self._is_fenced = start.startswith(_FENCE)

    def __iter__(self) -> Iterator[Entry]:
        return table_entries(self._header, self._checked_rows())

    def _checked_rows(self) -> Iterator[TableRow]:
        for row, lines in self._rows(self._delimiter, self._header.last_line + 1):
            if not self._quoting and (doubt := self._doubt_about_quotes(row, lines)):
                raise StartupError(f"Line {row.line} of {self._source.name} {doubt}.")
            if not (self._is_fenced and lines[0].strip() == _FENCE):
                yield row

    def _rows(self, delimiter: str, first_line: int) -> Iterator[tuple[TableRow, list[str]]]:
        """Each row, and the lines that were read for it. After broken quotes it goes on from the second of those."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
        fresh, again, taken = islice(self._source.lines(), first_line - 1, None), deque[Line](), list[Line]()

        def feed() -> Iterator[str]:
            size = 0
            while line := (again.popleft() if again else next(fresh, None)):
                taken.append(line)
                if (size := size + len(line.text)) > LONGEST_ROW:
                    raise csv.Error("over the limit")
                yield line.text

        while True:
            taken.clear()
            try:
                cells = _parse(feed(), delimiter, self._quoting)
            except csv.Error as error:
                again.extendleft(reversed(taken[1:]))
                yield _broken_row(taken[0], delimiter, error), [line.text for line in taken]
                continue
            if cells is None:
                return
            if any(cell.strip() for cell in cells):
                first, fault = taken[0], next((line.fault for line in taken if line.fault), None)
                row = TableRow(first.number, taken[-1].number, cells, fault, f"{delimiter} " in first.text)
                yield row, [line.text for line in taken]

    def _doubt_about_quotes(self, row: TableRow, lines: Sequence[str]) -> str | None:
        if self._has_escaped_quotes(row, lines):
            return "escapes its quotes with backslashes; give --quoting backslash, or --quoting double if it does not"
        if row.last_line > row.line and self._are_like_rows(lines) and not self._is_surely_one_cell(lines):
            return (
                f"opens a quote that closes only in line {row.last_line}, and what lies between looks like rows; "
                "give --quoting none if quotes are plain text in this file, or --quoting double if that is one cell"
            )
        return None

    def _is_surely_one_cell(self, lines: Sequence[str]) -> bool:
        """As rows, its first and last lines would have unlike values in one column, such as an id and a word."""
        column = -1 if lines[0].startswith('"') else 0
        cells = (line.split(self._delimiter)[column] for line in (lines[0], lines[-1]))
        kinds = {(any(map(str.isdigit, cell)), any(map(str.isalpha, cell))) for cell in cells}
        return self._delimiter in ",;" and len(kinds) > 1

    def _has_escaped_quotes(self, row: TableRow, lines: Sequence[str]) -> bool:
        """A cell may rightly end in a backslash, so the other reading has to fit the table better."""
        start = "".join(lines[:_LINES_TRIED])
        if '\\"' not in start or (self._delimiter == "\t" and not re.search(r'(^|\t)"', start)):
            return False
        try:
            cells = _parse(lines, self._delimiter, "backslash") or []
        except csv.Error:  # the cell may go on in lines that were not read
            return not row.cells and bool(re.search(r'\\"[^"]*\\"', start))
        return len(cells) == len(self._header.cells) and any('"' in cell for cell in cells) and cells != row.cells

    def _are_like_rows(self, lines: Sequence[str]) -> bool:
        """The first and the last must both be, since the row's own delimiters can make one of them so."""
        first, *between, last = (line for line in lines if line.strip())
        if not (self._is_like_a_row(first, last) and self._is_like_a_row(last, first)):
            return False
        return 2 * sum(self._is_like_a_row(line, first) for line in between) >= len(between)

    def _is_like_a_row(self, line: str, other: str) -> bool:
        delimiter, needed = self._delimiter, self._header.width - 1
        if not needed or line.count(delimiter) < needed:
            return False
        has_like_id = are_alike(line.split(delimiter)[0], other.split(delimiter)[0]) and not _AMOUNT.match(line)
        if delimiter not in ",;" or has_like_id:
            return True
        # In prose a comma is followed by a space, ends the text, or stands within a number.
        return len(re.findall(rf'{delimiter}(?!\s|"?$|"{delimiter}|(?<=\d.)\d)', line)) >= needed


def _parse(lines: Iterable[str], delimiter: str, quoting: str | None) -> list[str] | None:
    escape, quote = "\\" if quoting == "backslash" else None, None if quoting == "none" else '"'
    if escape:  # the csv module would drop the backslash of C:\dir too
        pattern = rf'(\\["\\{re.escape(delimiter)}])|\\'
        lines = (re.sub(pattern, lambda found: found[1] or "\\\\", line) for line in lines)
    rows = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, escapechar=escape, skipinitialspace=True, strict=True
    )
    return next(rows, None)


def _broken_row(line: Line, delimiter: str, error: csv.Error) -> TableRow:
    if delimiter == "\t" and not line.fault:  # many programs write TSV without quoting
        return TableRow(line.number, line.number, line.text.rstrip("\n").split("\t"))
    why = "a cell is too long, or its quote is never closed" if "limit" in str(error) else "its quotes do not pair up"
    return TableRow(line.number, line.number, [], line.fault or why)
