"""CSV as spreadsheets and people write it."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from ferrule.batch.source import LONGEST_ROW, Line, Source

_RECORDS_SAMPLED = 200


@dataclass(frozen=True)
class Record:
    line: int
    last_line: int
    cells: list[str]
    fault: str | None = None


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    header: list[str]
    line: int  # where the header ends


def records(source: Source, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """After a record with broken quotes it goes on from that record's second line, so that none is swallowed."""
    csv.field_size_limit(LONGEST_ROW)
    fresh, again, taken = islice(source.lines(), first_line - 1, None), deque[Line](), list[Line]()

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(fresh, None)):
            taken.append(line)
            yield line.text

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True), None)
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            first = taken[0]
            if delimiter == "\t" and not first.fault:  # many programs write TSV without quoting
                yield Record(first.number, first.number, first.text.rstrip("\n").split("\t"))
            else:
                why = (
                    "a cell is too long, or its quote is never closed"
                    if "limit" in str(error)
                    else "its quotes do not pair up"
                )
                yield Record(first.number, first.number, [], first.fault or why)
            continue
        if cells is None:
            return
        if any(cell.strip() for cell in cells):
            yield Record(
                taken[0].number, taken[-1].number, cells, next((each.fault for each in taken if each.fault), None)
            )


def find_layout(source: Source, delimiters: str, may_be_header: Callable[[list[str]], bool]) -> TableLayout | None:
    """The delimiter and header that the most rows below agree with. Titles may stand above it."""
    stated = re.fullmatch(r'"?sep=(.)"?\s*', next(source.lines(), Line(0, "")).text)  # as Excel reads it
    ranked: list[tuple[tuple[bool, bool, int], TableLayout]] = []
    for delimiter in stated[1] if stated else delimiters:
        sample = list(islice(records(source, delimiter, 2 if stated else 1), _RECORDS_SAMPLED))
        for index, record in enumerate(sample):
            if record.cells and may_be_header(record.cells):
                width, below = len(record.cells), sample[index + 1 :]
                agreeing = sum(_width(each.cells) <= width <= len(each.cells) for each in below)
                is_full = 2 * sum(bool(cell.strip()) for cell in record.cells) > _width(record.cells) > 1
                ranked.append(
                    (
                        (is_full, 2 * agreeing > len(below), agreeing),
                        TableLayout(delimiter, record.cells, record.last_line),
                    )
                )
    return max(ranked, key=lambda each: each[0])[1] if ranked else None


def _width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)
