"""An input's rows: each one's text, or what is wrong with it."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ferrule.batch.source import Source
from ferrule.batch.tables import TableLayout, find_layout, records
from ferrule.core.errors import StartupError, brief, first_line

FORMATS = ("csv", "tsv", "jsonl", "text")
_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_USUAL_COLUMN = "text"
_ROWS_SAMPLED = 50


@dataclass(frozen=True)
class Row:
    line: int
    text: str = ""
    fault: str | None = None
    kept: Mapping[str, object] = field(default_factory=dict)


def plain(name: str) -> str:
    """A column's name without what differs from one typing to the next."""
    return re.sub(r"[\s_\u200b-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


class Rows:
    """Each iteration reads the source again. Empty lines are no rows."""

    def __init__(self, source: Source, kind: str | None, columns: Sequence[str], kept: Sequence[str]) -> None:
        self._source, self._columns, self._kept = source, list(columns), list(kept)
        self.format = kind or _BY_SUFFIX.get(Path(source.name).suffix.lower()) or self._sniffed()
        if self.format == "text" and (columns or kept):
            raise StartupError("Plain text has no columns; leave out --column and --keep, or give --format.")
        if self.format == "jsonl":
            self._check_objects()
        elif self.format != "text":
            self._layout = self._find_layout()

    def __iter__(self) -> Iterator[Row]:
        if self.format in ("csv", "tsv"):
            yield from self._table_rows()
            return
        for line in self._source.lines():
            if line.fault:
                yield Row(line.number, fault=line.fault)
            elif text := line.text.strip():
                yield Row(line.number, text) if self.format == "text" else self._json_row(line.number, text)

    def _sniffed(self) -> str:
        first = next((line.text.strip() for line in self._source.lines() if line.text.strip()), "")
        return "jsonl" if re.match(r'\{\s*"', first) else "csv" if self._columns or self._kept else "text"

    def _find_layout(self) -> TableLayout:
        wanted, delimiters = [*self._columns, *self._kept], "\t,;|" if self.format == "tsv" else ",;\t|"

        def holding(names: list[str]) -> TableLayout | None:
            return find_layout(self._source, delimiters, lambda cells: {*map(plain, names)} <= {*map(plain, cells)})

        layout = holding(wanted if self._columns else [*wanted, _USUAL_COLUMN])
        if layout is None:
            guess = find_layout(self._source, delimiters, lambda cells: True)
            if guess is None:
                raise StartupError(f"{self._source.name} has no rows.")
            raise self._no_such_column(wanted, guess.header)
        self._columns = self._columns or [_USUAL_COLUMN]
        for name in (*self._columns, *self._kept):
            if [*map(plain, layout.header)].count(plain(name)) > 1:
                raise StartupError(f"Line {layout.line} of {self._source.name} names two columns {name}; rename one.")
        return layout

    def _table_rows(self) -> Iterator[Row]:
        layout = self._layout
        for record in records(self._source, layout.delimiter, layout.line + 1):
            if record.fault:
                yield Row(record.line, fault=record.fault)
            elif any(cell.strip() for cell in record.cells[len(layout.header) :]):
                fault = f"it has {len(record.cells)} cells, and the header has {len(layout.header)}; quote its text"
                yield Row(record.line, fault=fault)
            else:
                yield self._row(record.line, dict(zip(layout.header, map(str.strip, record.cells), strict=False)))

    def _check_objects(self) -> None:
        lines = list(islice((line.text.strip() for line in self._source.lines() if line.text.strip()), _ROWS_SAMPLED))
        if lines and (lines[0] == "{" or lines[0].startswith("[")):
            raise StartupError(
                f"{self._source.name} is one JSON document; write one object a line, as `jq -c '.[]'` does."
            )
        values = [value for value in map(_parsed, lines) if isinstance(value, dict)]
        keys, wanted = list(dict.fromkeys(key for value in values for key in value)), self._columns
        self._columns = wanted or (keys if len(keys) == 1 else [_USUAL_COLUMN])
        if values and not {*map(plain, [*self._columns, *self._kept])} <= {*map(plain, keys)}:
            raise self._no_such_column([*wanted, *self._kept], keys)

    def _json_row(self, line: int, text: str) -> Row:
        value = _parsed(text)
        if isinstance(value, dict):
            return self._row(line, value)
        if isinstance(value, str):
            return self._row(line, {self._columns[0]: value})
        return Row(
            line, fault=f"it is not JSON: {first_line(value)}" if isinstance(value, Exception) else "it is no object"
        )

    def _row(self, line: int, cells: Mapping[str, object]) -> Row:
        by_name = {plain(name): value for name, value in cells.items()}

        def cell(name: str) -> object:
            return cells[name] if name in cells else by_name.get(plain(name))

        kept = {name: cell(name) for name in self._kept}
        texts = {name: text for name in self._columns if (text := _as_text(cell(name)))}
        if not texts:
            return Row(line, fault=f"it has nothing in {' or '.join(self._columns)}", kept=kept)
        parts = texts.values() if len(self._columns) == 1 else (f"{name}: {text}" for name, text in texts.items())
        return Row(line, "\n".join(parts), kept=kept)

    def _no_such_column(self, wanted: Sequence[str], present: Sequence[str]) -> StartupError:
        missing = [name for name in wanted if plain(name) not in map(plain, present)]
        problem = f"has no column {missing[0]!r}" if missing else f"has no column named {_USUAL_COLUMN}"
        return StartupError(
            f"{self._source.name} {problem}; give --column with one of {brief(list(present), 300)}, "
            "or --format text if it has no header."
        )


def _parsed(text: str) -> object:
    try:
        return json.loads(text, parse_constant=lambda name: None)  # pandas writes NaN for what is missing
    except (ValueError, RecursionError) as error:
        return error


def _as_text(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.replace("\r\n", "\n").strip()
