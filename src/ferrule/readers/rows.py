"""An input's rows: each one's text and other values, or what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ferrule.core.errors import StartupError
from ferrule.readers.delimited import DelimitedReader
from ferrule.readers.entries import MISSING, Entry, Reader, look_up
from ferrule.readers.folders import PATH_COLUMN, Folder, PdfReader, is_pdf
from ferrule.readers.json_stream import DECODER
from ferrule.readers.objects import ObjectReader
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.source import LONGEST_ROW, TOO_LONG, ZIP_MARK, Source, encoding_name, opened

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".xlsx": "xlsx", ".xlsm": "xlsx"}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FORMATS_OF_OPTION = {
    "quoting": ("csv", "tsv"),
    "header_line": ("csv", "tsv", "xlsx"),
    "sheet": ("xlsx",),
    "records": ("json", "jsonl"),
}


@dataclass(frozen=True)
class Row:
    place: str  # "line 3", or a document's path
    text: str
    fields: Mapping[str, object]  # every column; `look_up` finds one by a name as people type it
    kept: Mapping[str, object]
    fault: str | None


class Rows:
    """Each iteration reads the input again, and raises if it has changed. Empty lines are no rows."""

    def __init__(self, source: Source | Folder) -> None:
        self.source, options = source, source.options
        self.format = "folder" if isinstance(source, Folder) else options.format or _format_of(source)
        for option, formats in _FORMATS_OF_OPTION.items():
            if getattr(options, option) is not None and self.format not in formats:
                flag = f"--{option.replace('_', '-')}"
                raise StartupError(f"{flag} is for {', '.join(formats)}, and {source.name} is read as {self.format}.")
        if isinstance(source, Folder) and options.format not in (None, "text"):
            raise StartupError(f"{source.name} is a folder, whose files are each one text; leave out --format.")
        self.kept = list(dict.fromkeys([PATH_COLUMN, *options.keep]) if isinstance(source, Folder) else options.keep)
        self._reader = source if isinstance(source, Folder) else _reader(source, self.format)

    def __iter__(self) -> Iterator[Row]:
        try:
            for entry in self._reader:
                self.source.check_unchanged()
                yield self._row(entry)
        except StartupError:
            self.source.check_unchanged()  # which would be the real cause
            raise
        self.source.check_unchanged()

    def _row(self, entry: Entry) -> Row:
        def value(name: str) -> object:
            return None if (found := look_up(entry.fields, name)) is MISSING else found

        columns, kept = self._reader.text_columns, {name: value(name) for name in self.kept if entry.fields}
        texts = {name: text for name in columns if (text := _as_text(value(name)))}
        text = "\n".join(texts.values() if len(columns) == 1 else (f"{name}: {text}" for name, text in texts.items()))
        fault = entry.fault or (None if text else f"it has nothing in {' or '.join(columns)}")
        fault = fault or (TOO_LONG if len(text) > LONGEST_ROW else None)
        return Row(entry.place, "" if fault else text, entry.fields, kept, fault)


@contextmanager
def open_rows(name: str, options: ReadOptions, called: str | None = None) -> Iterator[Rows]:
    """`name` is a file, a folder, or "-" for standard input. `StartupError` says why it cannot be read.

    `called` is a file's name as its user knows it, for messages and for its format.
    """
    options = replace(options, encoding=options.encoding and encoding_name(options.encoding))
    if name != "-" and Path(name).is_dir():
        yield Rows(Folder(name, options))
        return
    with opened(name, options, called) as source:
        yield Rows(source)


class _LineReader:
    text_columns = (USUAL_COLUMN,)

    def __init__(self, source: Source) -> None:
        if source.options.columns or source.options.keep:
            raise StartupError("Plain text has no columns; leave out --column and --keep, or give --format.")
        self._source = source

    def __iter__(self) -> Iterator[Entry]:
        lines = (line for line in self._source.lines() if line.text.strip())
        return (Entry(f"line {line.number}", {USUAL_COLUMN: line.text}, line.fault) for line in lines)


def _reader(source: Source, kind: str) -> Reader:
    if kind == "xlsx":
        from ferrule.readers.sheets import SheetReader  # openpyxl is slow to import

        return SheetReader(source)
    if kind == "pdf":
        return PdfReader(source)
    source.check_is_text()
    if kind == "text":
        return _LineReader(source)
    return DelimitedReader(source, kind) if kind in ("csv", "tsv") else ObjectReader(source, kind)


def _format_of(source: Source) -> str:
    suffix, options = Path(source.name.lower().removesuffix(".gz")).suffix, source.options
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if is_pdf(source, source.name):
        return "pdf"
    if source.head.startswith(ZIP_MARK) and not suffix:
        return "xlsx"
    with source.text() as file:
        start = file.read(LONGEST_ROW).lstrip("\ufeff").lstrip()
    if suffix not in _JSON_SUFFIXES and not re.match(r'(\[\s*)?\{\s*"', start):
        return "csv" if options.columns or options.keep else "text"
    first = start.partition("\n")[0].strip()
    may_be_document = suffix == ".json" or (suffix not in _JSON_SUFFIXES and first == start.strip())
    is_spread = first == "{" or (may_be_document and not _is_json(first) and not _ends_in_object_line(start))
    return "json" if first.startswith("[") or is_spread else "jsonl"


def _ends_in_object_line(text: str) -> bool:
    last = text.rstrip().rpartition("\n")[2]
    return last.startswith("{") and _is_json(last)


def _is_json(text: str) -> bool:
    try:
        DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _as_text(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.replace("\r\n", "\n").strip()
