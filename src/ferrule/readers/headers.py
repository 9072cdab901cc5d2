"""Which row of a table is its header."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ferrule.core.errors import StartupError, brief
from ferrule.readers.entries import no_such_column, plain
from ferrule.readers.source import Source

ROWS_SAMPLED = 200
Reading = TypeVar("Reading")


@dataclass(frozen=True)
class TableRow:
    line: int
    last_line: int
    cells: list[str]
    fault: str | None = None
    is_prose: bool = False  # its delimiters are followed by spaces, as in a title

    @property
    def width(self) -> int:
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_header(source: Source, samples: Mapping[Reading, Sequence[TableRow]]) -> tuple[Reading, TableRow]:
    """`samples` has the first rows under each way of reading them, such as each delimiter."""
    options = source.options
    wanted = [*options.text_columns, *options.keep]
    found = _likeliest(samples, wanted, options.header_line)
    if found is None:
        guess = _likeliest(samples, options.text_columns, options.header_line) or _likeliest(
            samples, [], options.header_line
        )
        if guess is None:
            where = f" at line {options.header_line}" if options.header_line else ""
            raise StartupError(f"{source.name} has no rows{where}.")
        names = samples[guess[0]][guess[1]].cells
        missing = next(name for name in wanted if plain(name) not in map(plain, names))
        raise no_such_column(source.name, missing, names, options, ", or --format text if it has no header")
    reading, index = found
    above, header, below = samples[reading][:index], samples[reading][index], samples[reading][index + 1 :]
    for name in wanted:
        if [*map(plain, header.cells)].count(plain(name)) > 1:
            raise StartupError(f"Line {header.line} of {source.name} names two columns {name}; rename one.")
    if not options.header_line:
        _check_is_no_data(source, above, header, below)
    return reading, header


def are_alike(first: str, second: str) -> bool:
    """Whether two cells are ids, numbers or dates of one pattern."""
    patterns = {re.sub(r"\d+", "0", cell.strip()) for cell in (first, second)}
    return len(patterns) == 1 and "0" in patterns.pop()


def _likeliest(
    samples: Mapping[Reading, Sequence[TableRow]], names: Sequence[str], line: int | None
) -> tuple[Reading, int] | None:
    """Of the rows that have those names, the one that the most rows below agree with."""
    ranks: dict[tuple[Reading, int], tuple[bool, bool, int]] = {}
    for reading, sample in samples.items():
        widths = [row.width for row in sample]
        for index, row in enumerate(sample):
            if row.cells and line in (None, row.line) and {*map(plain, names)} <= {*map(plain, row.cells)}:
                below = range(index + 1, len(sample))
                agreeing = sum(widths[each] <= len(row.cells) <= len(sample[each].cells) for each in below)
                ranks[reading, index] = (2 * row.filled > row.width > 1, 2 * agreeing > len(below), agreeing)
    return max(ranks, key=ranks.__getitem__, default=None)


def _check_is_no_data(source: Source, above: Sequence[TableRow], header: TableRow, below: Sequence[TableRow]) -> None:
    name = source.options.text_columns[0]
    advice = f"or --header-line {header.line} if that is the header"
    if rival := _rival(above, header, below):
        raise StartupError(
            f"Line {header.line} of {source.name} has {name!r}, but line {rival.line} looks like the header; "
            f"give --column with one of {brief(rival.cells, 300)}, {advice}."
        )
    if header.width > 1 and below and below[0].cells and are_alike(header.cells[0], below[0].cells[0]):
        raise StartupError(
            f"Line {header.line} of {source.name} has {name!r}, but looks like a row of data; add a header, {advice}."
        )
    if above:
        source.notices.append(f"The header of {source.name} is line {header.line}; what is above it is left out.")


def _rival(above: Sequence[TableRow], header: TableRow, below: Sequence[TableRow]) -> TableRow | None:
    """A row further up that fits the table as well, and that nothing marks as a title."""
    if not above or (header.width == 1 and len(above) == 1):
        return None
    firsts = [row.cells[0] for row in below if row.cells]
    if firsts and all(are_alike(firsts[0], each) for each in firsts) and not re.search(r"\d", header.cells[0]):
        return None  # it names a column of ids or dates, so it is none of its rows
    has_gap_below = bool(below) and below[0].line > header.last_line + 1
    is_set_apart = header.line > above[-1].last_line + 1 and not has_gap_below
    for row in above:
        signs_of_title = is_set_apart + (row.is_prose and not header.is_prose)
        fits = len(row.cells) >= header.width and 2 * row.filled > header.width
        if fits and signs_of_title < (1 if header.width <= 2 else 2):  # a title can fill two cells by chance
            return row
    return None
