"""An input's rows: each one's text and other values, or what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ferrule.core.errors import Refusal, StartupError, require_extra
from ferrule.readers.delimited import DelimitedReader
from ferrule.readers.documents.content import Content, DocumentFile
from ferrule.readers.documents.kinds import PDF, UNREAD, kind_of, suffix_of
from ferrule.readers.documents.pool import DocumentReaders
from ferrule.readers.entries import MISSING, Entry, Reader, look_up, plain
from ferrule.readers.folders import PATH_COLUMN, Folder, OneDocument
from ferrule.readers.json_stream import DECODER
from ferrule.readers.objects import ObjectReader
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.source import LONGEST_ROW, TOO_LONG, ZIP_MARK, Source, encoding_name, opened

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".xlsx": "xlsx", ".xlsm": "xlsx", ".parquet": "parquet"}
_PARQUET_MARK = b"PAR1\x15"
_OF_A_DOCUMENT = ("pdf", "document")
_LABELLED = re.compile(r"([^\W\d][^\d:]{1,30}):\s+\S+(\s+\S+){0,4}")  # a line such as "Total: 48.20"
_LINES_OF_A_DOCUMENT = 300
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
    document: DocumentFile | None = None  # its text is empty until that has been read
    content: Content | None = None  # once it has

    def having(self, text: str) -> Row:
        """Its document's."""
        kept = {name: text if plain(name) == USUAL_COLUMN else value for name, value in self.kept.items()}
        return replace(self, text=text, kept=kept)


class Rows:
    """Each iteration reads the input again, and raises if it has changed. Empty lines are no rows."""

    def __init__(self, source: Source | Folder) -> None:
        self.source, options = source, source.options
        self.format = "folder" if isinstance(source, Folder) else options.format or _format_of(source)
        for option, formats in _FORMATS_OF_OPTION.items():
            if getattr(options, option) is not None and self.format not in formats:
                flag = f"--{option.replace('_', '-')}"
                raise StartupError(f"{flag} is for {', '.join(formats)}, and {source.name} is read as {self.format}.")
        if isinstance(source, Folder) and options.format not in (None, "text", "document"):
            raise StartupError(f"{source.name} is a folder, whose files are each one text; leave out --format.")
        self.kept = list(dict.fromkeys([PATH_COLUMN, *options.keep]) if isinstance(source, Folder) else options.keep)
        self.has_documents = self.format in ("folder", *_OF_A_DOCUMENT)
        self.reader = source if isinstance(source, Folder) else _reader(source, self.format)

    def __iter__(self) -> Iterator[Row]:
        try:
            for entry in self.reader:
                self.source.check_unchanged()
                yield self._row(entry)
        except StartupError:
            self.source.check_unchanged()  # which would be the real cause
            raise
        self.source.check_unchanged()

    def document_at(self, kept: Mapping[str, object]) -> DocumentFile | None:
        """That of the row which has these values, if it may have one."""
        if isinstance(self.source, Folder):
            return self.source.document(str(kept.get(PATH_COLUMN)))
        return next(iter(self.reader)).document if self.has_documents else None

    def _row(self, entry: Entry) -> Row:
        def value(name: str) -> object:
            return None if (found := look_up(entry.fields, name)) is MISSING else found

        columns, kept = self.reader.text_columns, {name: value(name) for name in self.kept if entry.fields}
        if entry.document:
            return Row(entry.place, "", entry.fields, kept, None, entry.document)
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


def with_documents_read(given: Iterable[Row], cache: Path | None = None) -> list[Row]:
    rows = list(given)
    waiting = {index: row.document for index, row in enumerate(rows) if row.document and not (row.content or row.fault)}
    with DocumentReaders(len(waiting), cache=cache) as readers:
        for index, found in zip(waiting, readers.read_all(waiting.values()), strict=True):
            if isinstance(found, Refusal):
                rows[index] = replace(rows[index], fault=str(found))
            else:
                rows[index] = replace(rows[index].having(found.text), content=found)
    return rows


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
    if kind == "parquet":
        require_extra("tables", "Parquet", "pyarrow")
        from ferrule.readers.parquet import ParquetReader

        return ParquetReader(source)
    if kind in _OF_A_DOCUMENT:
        return OneDocument(source)
    source.check_is_text()
    if kind == "text":
        return _LineReader(source)
    return DelimitedReader(source, kind) if kind in ("csv", "tsv") else ObjectReader(source, kind)


def _format_of(source: Source) -> str:
    suffix, options = suffix_of(source.name), source.options
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if source.head.startswith(_PARQUET_MARK):
        return "parquet"
    if (kind := kind_of(source.name, source.head)) in UNREAD:
        raise StartupError(f"{source.name} {UNREAD[kind]}.")
    if kind:
        return "pdf" if kind == PDF else "document"
    if source.head.startswith(ZIP_MARK) and not suffix:
        return "xlsx"
    with source.text() as file:
        start = file.read(LONGEST_ROW).lstrip("\ufeff").lstrip()
    if suffix not in _JSON_SUFFIXES and not re.match(r'(\[\s*)?\{\s*"', start):
        if options.columns or options.keep:
            return "csv"
        if _may_be_one_document(start):
            raise StartupError(
                f"{source.name} looks like one document, and not like a text a line; "
                "give --format document, or --format text if each line is a text."
            )
        return "text"
    first = start.partition("\n")[0].strip()
    may_be_document = suffix == ".json" or (suffix not in _JSON_SUFFIXES and first == start.strip())
    is_spread = first == "{" or (may_be_document and not _is_json(first) and not _ends_in_object_line(start))
    return "json" if first.startswith("[") or is_spread else "jsonl"


def _may_be_one_document(text: str) -> bool:
    """It is short, and has a few lines of a label and its value, each label once, among lines of other kinds."""
    lines = [line.strip() for line in text.split("\n", _LINES_OF_A_DOCUMENT) if line.strip()]
    labels = [found[1] for line in lines if (found := _LABELLED.fullmatch(line))]
    is_short = text.count("\n") < _LINES_OF_A_DOCUMENT
    return is_short and max(2, len(lines) / 10) <= len(labels) < len(lines) and len(set(labels)) == len(labels)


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
