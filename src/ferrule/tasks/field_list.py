"""A schema's fields as a short list in words, which small models follow better than the schema itself."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ferrule.admission.constraint_fields import as_source
from ferrule.constraints.schema.decimals import is_decimal_text
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.core.quote import KEYWORD as QUOTE
from ferrule.core.quote import PARSE
from ferrule.core.types import Json
from ferrule.tasks.schema_parts import alternatives, description_of, items_of, listed_values, type_names

_DEEPEST = 6


def field_lines(schema: Json) -> list[str]:
    try:
        return list(_fields(Place.root(standard_schema(as_source("schema", schema))), 0))
    except SchemaError:
        return []  # compiling the schema will name the fault


def _fields(place: Place, depth: int, within: tuple[int, ...] = ()) -> Iterator[str]:
    for each in alternatives(place):
        if id(each.schema) in within or len(within) == _DEEPEST:
            continue
        inside = (*within, id(each.schema))
        for name in each.get("properties", dict) if "properties" in each.schema else ():
            field = each.child("properties", name)
            about = description_of(field)
            yield f"{'  ' * depth}- {name} ({_kind(field)})" + (f": {about}" if about else "")
            yield from _fields(field, depth + 1, inside)
        yield from _fields(items_of(each), depth, inside)


def _kind(place: Place, depth: int = 0) -> str:
    kinds: list[str] = []
    parsed = next((each.schema[PARSE] for each in alternatives(place) if PARSE in each.schema), None)
    for each in alternatives(place):
        schema = each.schema
        if "number" in kinds and is_decimal_text(schema):
            continue
        if (values := listed_values(each)) is not None:
            kinds += [json.dumps(value, ensure_ascii=False) for value in values]
            continue
        for name in type_names(each):
            if name == "array" and depth < _DEEPEST:
                kinds.append(f"list of {_kind(items_of(each), depth + 1)}")
            elif parsed and name != "null":
                kinds.append(f"exact quote of the {parsed}")
            elif name == "string":
                kinds.append("exact quote" if schema.get(QUOTE) else str(schema.get("format", "text")))
            elif name:
                kinds.append("null if the text does not say" if name == "null" else str(name))
    return " or ".join(dict.fromkeys(kinds)) or "any value"
