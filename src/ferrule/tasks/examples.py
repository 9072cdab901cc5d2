"""Texts with their right records, from a file or from Python. One that cannot be right is reported by its place."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, JsonValue

from ferrule.core.errors import Refusal, StartupError, brief
from ferrule.readers.entries import MISSING, NoSuchColumn, look_up
from ferrule.readers.formulas import unguarded
from ferrule.readers.options import USUAL_COLUMN, ReadOptions
from ferrule.readers.rows import Row, Rows, open_rows
from ferrule.tasks.record_schema import RecordSchema
from ferrule.values.errors import Unparsed

GivenExamples = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_TABLES = ("csv", "tsv", "xlsx")
_MOST_NOTICES = 20


@dataclass(frozen=True)
class Example:
    place: str  # such as "line 3"
    text: str
    data: JsonValue
    labelled_by: str | None = None  # a model's name; None for a person


@dataclass
class Examples:
    name: str
    labelled: list[Example] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def notices(self) -> list[str]:
        more = len(self.faults) - _MOST_NOTICES
        return self.faults[:_MOST_NOTICES] + [f"{self.name} has {more} more such examples."] * (more > 0)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([[each.text, each.data] for each in self.labelled]).encode()).hexdigest()


class Unusable(Exception):
    """Why a record cannot be an example."""


def read_examples(
    given: GivenExamples,
    schema: RecordSchema,
    options: ReadOptions | None = None,
    *,
    takes_unlabelled: bool = False,
    is_for_scoring: bool = False,
) -> Examples:
    """For scoring, a label whose quote is not in its text is reported but kept, since the model did miss it."""
    is_file = isinstance(given, str | os.PathLike)
    examples = Examples(os.fspath(given) if isinstance(given, str | os.PathLike) else "examples")
    rows = _file_rows(examples.name, schema, options or ReadOptions()) if is_file else _python_rows(given)
    for row, is_table in rows:
        try:
            data = _data(row, is_table, schema)
            if data is MISSING and takes_unlabelled:
                examples.unlabelled.append(row.text)
                continue
            example = _example(row, data, schema)
            if message := _why_unquotable(example.text, example.data, schema):
                if not is_for_scoring:
                    raise Unusable(message)
                examples.faults.append(f"{examples.name}, {row.place}, cannot be answered rightly: {message}.")
            examples.labelled.append(example)
        except Unusable as why:
            examples.faults.append(f"{examples.name}, {row.place}, is left out: {why}.")
    if not examples.labelled and not examples.unlabelled:
        raise StartupError(" ".join([f"{examples.name} has no example that can be used.", *examples.faults[:1]]))
    return examples


def checked_record(text: str, data: JsonValue, schema: RecordSchema) -> JsonValue:
    """As it would stand in an example, with its empty fields."""
    data = _whole_record(data, schema)
    if message := _why_unquotable(text, data, schema):
        raise Unusable(message)
    return data


def _why_unquotable(text: str, data: JsonValue, schema: RecordSchema) -> str | None:
    if fault := schema.fault(data, text):
        return f"its quote at {fault.partition(' at ')[2]} is not in its text as whole words"
    try:
        schema.parsing.quoted(data, text)
    except Unparsed as error:
        return str(error)
    return None


def _example(row: Row, data: Any, schema: RecordSchema) -> Example:
    if data is MISSING:
        raise Unusable('it has no "data"')
    labeller = row.fields.get("labelled_by")
    labelled_by = labeller if isinstance(labeller, str) and labeller else None
    return Example(row.place, row.text, _whole_record(data, schema), labelled_by)


def _whole_record(data: JsonValue, schema: RecordSchema) -> JsonValue:
    if schema.fields and isinstance(data, dict):
        if unknown := [name for name in data if name not in schema.fields]:
            raise Unusable(f"the schema has no field {brief(unknown[0])}")
        data = schema.whole(data)
    if fault := schema.fault(data, None):
        raise Unusable(fault)
    return data


def _python_rows(given: Any) -> Iterator[tuple[Row, bool]]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise Refusal("examples", f'should be a file, or dicts of "text" and "data", but is {brief(given)}')
    for number, item in enumerate(given, 1):
        text = item.get("text") if isinstance(item, Mapping) else None
        if not isinstance(text, str) or not text.strip():
            raise Refusal("examples", f'should hold dicts of "text" and "data", but item {number} is {brief(item)}')
        try:
            fields = json.loads(json.dumps(dict(item), default=_dumped))
        except (TypeError, ValueError) as error:
            raise Refusal("examples", f"cannot be written as JSON at item {number}: {error}") from None
        yield Row(f"item {number}", text, fields, {}, None), False


def _dumped(value: object) -> object:
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else float(value)
    if not isinstance(value, BaseModel):
        raise TypeError(f"it holds {brief(value)}")
    return value.model_dump(mode="json", by_alias=True)


def _file_rows(name: str, schema: RecordSchema, options: ReadOptions) -> Iterator[tuple[Row, bool]]:
    """In the output of `extract`, a column that was kept is under "input"."""
    columns = options.text_columns
    for choice in dict.fromkeys([tuple(options.columns), (USUAL_COLUMN,), tuple(f"input.{each}" for each in columns)]):
        with suppress(NoSuchColumn), open_rows(name, replace(options, columns=choice)) as rows:
            _check_columns(rows, schema)
            yield from ((_unguarded(row, rows.format), rows.format in _TABLES) for row in rows)
            return
    raise StartupError(
        f"{name} has no column {columns[0]!r} with the examples' texts; name it with --column. "
        "The output of `extract` has them if it was made with --details or --keep."
    )


def _unguarded(row: Row, kind: str) -> Row:
    """Without the apostrophe that `extract` puts before a text which a spreadsheet would run."""
    if kind != "csv" or not {"row", "status"} <= row.fields.keys():
        return row
    cells = {name: unguarded(str(cell)) for name, cell in row.fields.items()}
    return replace(row, text=unguarded(row.text), fields=cells)


def _check_columns(rows: Rows, schema: RecordSchema) -> None:
    """A column that is missing would teach the model that its field is always empty."""
    first = next((row for row in rows if not row.fault), None)
    if first is None or rows.format not in _TABLES:
        return
    names = {name for row in rows for name in row.fields}
    missing = [name for name in schema.columns if _cell(dict.fromkeys(names, ""), name) is MISSING]
    if 0 < len(missing) < len(schema.columns):
        raise StartupError(
            f"{rows.source.name} has no column for the field {brief(missing[0])}; add one, even if empty."
        )


def _cell(fields: Mapping[str, object], name: str) -> object:
    found = look_up(fields, f"data.{name}")
    return look_up(fields, name) if found is MISSING else found


def _data(row: Row, is_table: bool, schema: RecordSchema) -> object:
    if row.fault:
        raise Unusable(row.fault)
    cells = {name: cell for name in schema.columns if (cell := _cell(row.fields, name)) is not MISSING}
    whole = row.fields.get("data", MISSING)
    has_failed = "row" in row.fields and row.fields.get("status", "ok") != "ok"
    if has_failed and not (any(cells.values()) and is_table) and whole in (None, "", MISSING):
        raise Unusable("it failed in `extract`, and has not been corrected")
    if not is_table:
        return cells if whole is MISSING and cells else whole
    if cells:
        return {name: cell_value(str(cell), name, schema) for name, cell in cells.items() if cell != ""}
    try:
        return json.loads(whole) if isinstance(whole, str) and whole else MISSING
    except (ValueError, RecursionError):
        raise Unusable('its "data" is not JSON') from None


def cell_value(cell: str, name: str, schema: RecordSchema) -> JsonValue:
    """The first reading of a cell that its field allows: as text, as JSON, or as a list with semicolons."""
    items = [item.strip() for item in re.split(r"[;\n]", cell) if item.strip()]
    readings: list[Any] = [cell, _as_json(cell), items, [_as_json(item) for item in items]]
    value: JsonValue = next((each for each in readings if not schema.field_fault(name, each)), cell)
    return value


def _as_json(cell: str) -> object:
    try:
        return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    except (ValueError, RecursionError):
        return cell
