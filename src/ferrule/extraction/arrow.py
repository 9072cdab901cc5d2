"""A schema's values as typed cells of Arrow, for data frames and Parquet."""

from __future__ import annotations

import json
from datetime import date
from typing import Any

import pyarrow as pa

from ferrule.constraints.schema.parts import alternatives, items_of, listed_values, type_names
from ferrule.constraints.schema.places import Place
from ferrule.extraction.task import Task

_MOST_DEPTH = 6  # which ends a recursive schema
_KINDS = {bool: "boolean", int: "integer", float: "number", str: "string"}
_SIMPLE = {
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"number"}): pa.float64(),
    frozenset({"integer", "number"}): pa.float64(),
}


def record_type(task: Task) -> pa.DataType:
    """Of records as they are written, after any validators. What has no one type is a string, which holds JSON."""
    schema = task.model_class.model_json_schema(mode="serialization") if task.model_class else task.schema
    return _type_of(Place.root(schema), 0)


def type_of_values(types: set[type]) -> pa.DataType:
    return _SIMPLE.get(frozenset(_KINDS.get(each, "other") for each in types - {type(None)}), pa.string())


def cell(value: Any, kind: pa.DataType) -> Any:
    """`ValueError` says why a value would not be stored as it is."""
    if value is None:
        return None
    if pa.types.is_string(kind):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()
    if pa.types.is_struct(kind) and isinstance(value, dict) and value.keys() <= set(kind.names):
        return {field.name: cell(value.get(field.name), field.type) for field in kind}
    if pa.types.is_list(kind) and isinstance(value, list):
        return [cell(item, kind.value_type) for item in value]
    if pa.types.is_date(kind) and isinstance(value, str):
        return date.fromisoformat(value)
    if pa.types.is_boolean(kind) and isinstance(value, bool):
        return value
    if pa.types.is_integer(kind) and isinstance(value, int | float) and abs(value) < 1 << 63 and int(value) == value:
        return int(value)
    if pa.types.is_floating(kind) and (isinstance(value, float) or (isinstance(value, int) and abs(value) <= 1 << 53)):
        return float(value)
    raise ValueError(f"{json.dumps(value, ensure_ascii=False)} does not fit a column of {kind}")


def _type_of(place: Place, depth: int) -> pa.DataType:
    parts = alternatives(place)
    kinds = {kind for part in parts for kind in type_names(part)} - {"null"}
    listed = {type(value) for part in parts for value in listed_values(part) or ()}
    typed = [part for part in parts if set(type_names(part)) - {"null"}]
    if not kinds:
        return type_of_values(listed)
    if kinds == {"string"} and all(part.schema.get("format") == "date" for part in typed):
        return pa.date32()
    if len(typed) == 1 and depth < _MOST_DEPTH:
        schema = typed[0].schema
        if kinds == {"array"} and "prefixItems" not in schema:
            return pa.list_(_type_of(items_of(typed[0]), depth + 1))
        is_closed = not (schema.get("additionalProperties") or "patternProperties" in schema)
        has_own_members = sum("properties" in part.schema for part in parts) == 1 and schema.get("properties")
        if kinds == {"object"} and is_closed and has_own_members:
            members = {name: typed[0].child("properties", name) for name in schema["properties"]}
            return pa.struct({name: _type_of(member, depth + 1) for name, member in members.items()})
    return _SIMPLE.get(frozenset(kinds), pa.string())
