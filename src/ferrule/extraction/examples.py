"""Texts with their right records, from a file or from Python. One that cannot be right is reported by its place."""

from __future__ import annotations

import ast
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue

from ferrule.core.errors import Refusal, StartupError, brief, require_extra
from ferrule.extraction.document import Document
from ferrule.extraction.exports import TEXT_COLUMNS, Unusable, exported_data, unwrapped
from ferrule.extraction.schema import Schema
from ferrule.readers.documents.content import Content, DocumentFile
from ferrule.readers.entries import MISSING, NoSuchColumn, look_up
from ferrule.readers.formulas import unguarded
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.rows import Row, open_rows, with_documents_read
from ferrule.values.errors import Unparsed

GivenExamples = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

BEGINS_A_LIST = re.compile(r"""\s*\[\s*["'{]""")

_TABLES = ("csv", "tsv", "xlsx")
_DOCUMENT = "document"  # the column that names a file in place of a text
_MOST_NOTICES = 20
_LONGEST_LITERAL = 100_000


@dataclass(frozen=True)
class Example:
    place: str  # such as "line 3"
    text: str
    data: JsonValue
    labelled_by: str | None = None  # a model's name; None for a person
    unknown: frozenset[str] = frozenset()  # the fields that no example beside it mentions; they may have any value
    file: DocumentFile | None = None  # if its text was read from one
    content: Content | None = field(default=None, repr=False)

    @cached_property
    def document(self) -> Document:
        return Document(self.text)

    @property
    def words(self) -> str:
        return plain_words(self.text)

    def written(self, schema: Schema) -> JsonValue:
        """With quotes for its dates and amounts."""
        return schema.parsing.quoted(self.data, self.text) if schema.parsing else self.data


@dataclass
class Examples:
    name: str
    labelled: list[Example] = field(default_factory=list)
    unanswerable: list[Example] = field(default_factory=list)  # left out, since a quote is not in its text
    unlabelled: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on the whole of them

    @property
    def notices(self) -> list[str]:
        more = len(self.faults) - _MOST_NOTICES
        return self.remarks + self.faults[:_MOST_NOTICES] + [f"{self.name} has {more} more such examples."] * (more > 0)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([[each.text, each.data] for each in self.labelled]).encode()).hexdigest()


def plain_words(text: str) -> str:
    """The same for a repeat of the text."""
    return " ".join(text.casefold().split())


def read_examples(
    given: GivenExamples,
    schema: Schema,
    options: ReadOptions | None = None,
    *,
    takes_unlabelled: bool = False,
    is_for_scoring: bool = False,
) -> Examples:
    """For scoring, a label whose quote is not in its text is reported but kept, since the model did miss it."""
    is_file = isinstance(given, str | os.PathLike)
    examples = Examples(os.fspath(given) if isinstance(given, str | os.PathLike) else "examples")
    options = replace(options or ReadOptions(), reads_all_columns=True)
    rows, is_table = (
        _file_rows(examples.name, options) if is_file else (list(_python_rows(given, options.text_columns[0])), False)
    )
    labelled: list[tuple[Row, Any]] = []
    for row in with_documents_read(rows, options.recognised_pages):
        try:
            data = _data(row, is_table, schema)
        except (Unusable, Unparsed) as why:
            data = why
        if data is MISSING and takes_unlabelled:
            examples.unlabelled.append(row.text)
        else:
            labelled.append((row, data))
    unknown, ignored = _unmatched_fields([data for _, data in labelled], schema)
    if unknown:
        examples.remarks.append(f"{examples.name} mentions no {_listed(unknown)}, so that counts as unlabelled.")
    if ignored:
        examples.remarks.append(f"{examples.name} has {_listed(ignored)}, which the schema lacks; that is ignored.")
    for row, data in labelled:
        try:
            example = _example(row, data, schema, unknown, ignored)
            if message := _why_unquotable(example.text, example.data, schema, unknown):
                if not is_for_scoring:
                    examples.unanswerable.append(example)
                    raise Unusable(message)
                examples.faults.append(f"{examples.name}, {row.place}, cannot be answered rightly: {message}.")
            examples.labelled.append(example)
        except Unusable as why:
            examples.faults.append(f"{examples.name}, {row.place}, is left out: {why}.")
    if not examples.labelled and not examples.unlabelled:
        raise StartupError(" ".join([f"{examples.name} has no example that can be used.", *examples.faults[:1]]))
    return examples


def checked_record(text: str, data: JsonValue, schema: Schema) -> JsonValue:
    """As it would stand in an example, with its empty fields."""
    data = _whole_record(data, schema, frozenset())
    if message := _why_unquotable(text, data, schema, frozenset()):
        raise Unusable(message)
    return data


def _unmatched_fields(records: list[Any], schema: Schema) -> tuple[frozenset[str], frozenset[str]]:
    """The schema's fields that no record mentions, and the records' that the schema lacks; unless none matches."""
    mentioned = frozenset(name for data in records if isinstance(data, dict) for name in data)
    if mentioned.isdisjoint(schema.fields):
        return frozenset(), frozenset()
    return frozenset(schema.fields) - mentioned, mentioned.difference(schema.fields)


def _listed(names: frozenset[str]) -> str:
    return ", ".join(map(brief, sorted(names)[:_MOST_NOTICES]))


def _why_unquotable(text: str, data: JsonValue, schema: Schema, unknown: frozenset[str]) -> str | None:
    if fault := schema.fault(data, text, unknown):
        return f"its quote at {fault.partition(' at ')[2]} is not in its text as whole words"
    try:
        schema.parsing.quoted(data, text)
    except Unparsed as error:
        return str(error)
    return None


def _example(row: Row, data: Any, schema: Schema, unknown: frozenset[str], ignored: frozenset[str]) -> Example:
    if data is MISSING or isinstance(data, Exception):
        raise Unusable('it has no "data"' if data is MISSING else data)
    if isinstance(data, dict):
        data = {name: value for name, value in data.items() if name not in ignored and value is not MISSING}
    labeller = row.fields.get("labelled_by")
    labelled_by = labeller if isinstance(labeller, str) and labeller else None
    return Example(
        row.place, row.text, _whole_record(data, schema, unknown), labelled_by, unknown, row.document, row.content
    )


def _whole_record(data: JsonValue, schema: Schema, unknown: frozenset[str]) -> JsonValue:
    if schema.fields and isinstance(data, dict):
        if strangers := [name for name in data if name not in schema.fields]:
            raise Unusable(f"the schema has no field {brief(strangers[0])}")
        data = schema.whole(data, schema.fields.keys() - unknown)
    if fault := schema.fault(data, None, unknown):
        raise Unusable(fault)
    return data


def _python_rows(given: Any, column: str) -> Iterator[Row]:
    """Only a path object names a file, so a request's JSON never can."""
    if hasattr(given, "columns") and hasattr(given, "to_json"):  # a table of pandas
        given = json.loads(given.to_json(orient="records", date_format="iso", double_precision=15))
    elif hasattr(given, "columns"):
        require_extra("tables", "A data frame", "narwhals", "pyarrow")
        from ferrule.extraction.frames import rows_of

        given = rows_of(given)
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise Refusal("examples", f'should be a file, or dicts of "text" and "data", but is {brief(given)}')
    for number, item in enumerate(given, 1):
        text = item.get(column) if isinstance(item, Mapping) else None
        file = item.get(_DOCUMENT) if isinstance(item, Mapping) and text is None else None
        document = DocumentFile.at(file) if isinstance(file, os.PathLike) else None
        if not document and (not isinstance(text, str) or not text.strip()):
            raise Refusal("examples", f'should hold dicts of "text" and "data", but item {number} is {brief(item)}')
        try:
            fields = json.loads(json.dumps({**item, _DOCUMENT: None} if document else dict(item), default=_dumped))
        except (TypeError, ValueError) as error:
            raise Refusal("examples", f"cannot be written as JSON at item {number}: {error}") from None
        yield Row(f"item {number}", text or "", fields, {}, None, document)


def _dumped(value: object) -> object:
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else float(value)
    if not isinstance(value, BaseModel):
        raise TypeError(f"it holds {brief(value)}")
    return value.model_dump(mode="json", by_alias=True)


def _file_rows(name: str, options: ReadOptions) -> tuple[list[Row], bool]:
    """With whether they are a table's. In the output of `extract`, a column that was kept is under "input"."""
    columns = options.text_columns
    kept = tuple(f"input.{each}" for each in columns)
    others = ((each,) for each in (*TEXT_COLUMNS, _DOCUMENT))
    for choice in dict.fromkeys([tuple(options.columns), (USUAL_COLUMN,), kept, *others]):
        with suppress(NoSuchColumn), open_rows(name, replace(options, columns=choice)) as rows:
            found = [_unguarded(row, rows.format) for row in rows]
            if rows.has_documents:  # while a copy of it is still there
                return with_documents_read(found, options.recognised_pages), False
            has_texts = choice != (_DOCUMENT,) or _DOCUMENT in columns
            return [
                row if has_texts and row.text else _naming_a_file(row, name) for row in found
            ], rows.format in _TABLES
    raise StartupError(
        f"{name} has no column {columns[0]!r} with the examples' texts; name it with --column. "
        "The output of `extract` has them if it was made with --details or --keep."
    )


def _naming_a_file(row: Row, examples: str) -> Row:
    if not (isinstance(name := look_up(row.fields, _DOCUMENT), str) and name):
        return row
    path = Path(examples).absolute().parent / os.path.expanduser(name.replace("\\", "/"))
    return replace(row, text="", fault=None, document=DocumentFile(name, path))


def _unguarded(row: Row, kind: str) -> Row:
    """Without the apostrophe that `extract` puts before a text which a spreadsheet would run."""
    if kind != "csv" or not {"row", "status"} <= row.fields.keys():
        return row
    cells = {name: unguarded(str(cell)) for name, cell in row.fields.items()}
    return replace(row, text=unguarded(row.text), fields=cells)


def _cell(fields: Mapping[str, object], name: str) -> object:
    found = look_up(fields, f"data.{name}")
    return look_up(fields, name) if found is MISSING else found


def _data(row: Row, is_table: bool, schema: Schema) -> object:
    if row.fault:
        raise Unusable(row.fault)
    if is_table and {"row", "status", "item", "items"} <= row.fields.keys():
        raise Unusable("it was written with --row-per, and only a whole record can be learnt")
    values = {name: _as_json(str(cell)) for name, cell in row.fields.items()} if is_table else row.fields
    if (exported := exported_data(values, row.text, schema)) is not None:
        return exported
    cells = {name: cell for name in schema.columns if (cell := _cell(row.fields, name)) is not MISSING}
    whole = row.fields.get("data", MISSING)
    has_failed = "row" in row.fields and row.fields.get("status", "ok") != "ok"
    if has_failed and not (any(cells.values()) and is_table) and whole in (None, "", MISSING):
        raise Unusable("it failed in `extract`, and has not been corrected")
    if not is_table:
        return {name: unwrapped(cell) for name, cell in cells.items()} if whole is MISSING and cells else whole
    if cells:
        return {name: cell_value(str(cell), name, schema) if cell != "" else MISSING for name, cell in cells.items()}
    try:
        return json.loads(whole) if isinstance(whole, str) and whole else MISSING
    except (ValueError, RecursionError):
        raise Unusable('its "data" is not JSON') from None


def cell_value(cell: str, name: str, schema: Schema) -> JsonValue:
    """The first reading of a cell that its field allows: as text, as JSON or Python, or as a list with semicolons."""
    items = [item.strip() for item in re.split(r"[;\n]", cell) if item.strip()]
    literal = unwrapped(_as_json(cell))
    if literal == cell and name in schema.fields and schema.fields[name].is_list and BEGINS_A_LIST.match(cell):
        raise Unusable(f"its {brief(name)} begins like a list in brackets, but is not a whole one")
    only = literal[0] if isinstance(literal, list) and len(literal) == 1 else cell
    readings: list[Any] = [cell, literal, only, items, [_as_json(item) for item in items]]
    value: JsonValue = next((each for each in readings if not schema.field_fault(name, each)), cell)
    return value


def _as_json(cell: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    if cell.startswith(("[", "{")) and len(cell) <= _LONGEST_LITERAL:  # as pandas writes a list
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(re.sub(r"(?<=[^\s,\[]') +(?=')", ", ", cell))))
    return cell


def have_unique_quotes(schema: Schema, examples: Sequence[Example]) -> bool:
    records = [example.data for example in examples if isinstance(example.data, dict)]
    lists = (data.get(name) for data in records for name, field in schema.fields.items() if field.lists_quotes)
    return all(len(set(map(json.dumps, each))) == len(each) for each in lists if isinstance(each, list))
