"""The fields with `x-parse`: the model writes a quote for each, and the user gets the value that it stands for."""

from __future__ import annotations

import json
from collections.abc import Callable
from copy import deepcopy

from pydantic import JsonValue

from ferrule.constraints.pointers import pointer_step
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.errors import brief
from ferrule.core.quote import DATE, KEYWORD, PARSE, PARSED_TYPES
from ferrule.core.types import Json
from ferrule.tasks.parsing import PATTERNS, Parser, Unparsed
from ferrule.tasks.schema_parts import alternatives, listed_values, members_of_any, type_names

_KEPT = ("title", "description", "$defs", "definitions", "$schema", "$id", "$anchor")

_Convert = Callable[[str, JsonValue], JsonValue]


class ParsedFields:
    """`written_schema` is what the model is held to. It raises `SchemaError` for a keyword that is misused."""

    def __init__(self, schema: Json, parser: Parser) -> None:
        self._parser, self._are_any = parser, any(PARSE in part for _, part in subschemas(schema))
        marked = _with_quotes(schema) if self._are_any else schema
        self._root, self.written_schema = Place.root(marked), deepcopy(marked)
        for _, part in subschemas(self.written_schema):
            part.pop(PARSE, None)

    def __bool__(self) -> bool:
        return self._are_any

    def parsed(self, written: JsonValue, text: str) -> JsonValue:
        """A record with values for its quotes. `Unparsed` names a field that has none, or two."""

        def parse(kind: str, value: JsonValue) -> JsonValue:
            return self._parser.parse(kind, value, text) if isinstance(value, str) else value

        return _converted(written, [self._root], parse, "") if self else written

    def quoted(self, data: JsonValue, text: str) -> JsonValue:
        """A labelled record as the model should write it. `Unparsed` names a value that the text lacks."""

        def quote(kind: str, value: JsonValue) -> JsonValue:
            return self._parser.find_quote(kind, value if kind == DATE else _as_number(value), text)

        return _converted(data, [self._root], quote, "") if self else data


def _as_number(value: JsonValue) -> JsonValue:
    """Pydantic writes a Decimal as a string."""
    try:
        number: JsonValue = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return number


def _with_quotes(schema: Json) -> Json:
    root, marked = Place.root(schema), deepcopy(schema)
    originals = dict(subschemas(schema))
    for pointer, part in subschemas(marked):
        place = Place(originals[pointer], pointer, root.version, root.resolver, root.pointers)
        if kind := _kind(place):
            kinds = {name for each in alternatives(place) for name in type_names(each)}
            if kinds - {"null", "string", *PARSED_TYPES[kind]} or (kinds and not kinds & {*PARSED_TYPES[kind]}):
                raise place.error(PARSE, f'is "{kind}", which is for the type {PARSED_TYPES[kind][0]}')
            kept = {name: part[name] for name in _KEPT if name in part}
            part.clear()
            part |= kept | {"type": ["string", "null"] if "null" in kinds else "string"}
            part |= {KEYWORD: True, "pattern": PATTERNS[kind], PARSE: kind}
    return marked


def _kind(place: Place) -> str | None:
    """Its own, or that of a part which it must satisfy too."""
    found, seen = [place], {id(place.schema)}
    for each in found:
        if PARSE in each.schema:
            if (kind := each.schema[PARSE]) not in list(PARSED_TYPES):
                raise each.error(PARSE, f'should be "date" or "amount", but is {brief(kind)}')
            return str(kind)
        targets = [each.follow("$ref")] if "$ref" in each.schema else []
        for one in targets + (each.children("allOf") if "allOf" in each.schema else []):
            if isinstance(one.schema, dict) and id(one.schema) not in seen:
                seen.add(id(one.schema))
                found.append(one)
    return None


def _converted(value: JsonValue, places: list[Place], convert: _Convert, pointer: str) -> JsonValue:
    parts = [each for place in places for each in alternatives(place)]

    def member(key: str | int, inner: JsonValue) -> JsonValue:
        return _converted(inner, members_of_any(parts, key), convert, pointer + pointer_step(key))

    if isinstance(value, dict):
        parts = [part for part in parts if _may_describe(part, value)]
        return {key: member(key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [member(index, inner) for index, inner in enumerate(value)]
    faults = []
    for kind in dict.fromkeys(part.schema[PARSE] for part in parts if PARSE in part.schema and value is not None):
        try:
            return convert(kind, value)
        except Unparsed as error:
            faults.append(error)
    if faults and not any(_takes_as_it_is(part, value) for part in parts):
        raise Unparsed(f"{pointer[1:] or 'the answer'}: {faults[0]}")
    return value


def _may_describe(part: Place, value: Json) -> bool:
    """Tells the objects of a union apart by their tags."""
    properties = part.schema.get("properties", {})
    tags = {key: listed_values(part.child("properties", key)) for key in value if isinstance(properties.get(key), dict)}
    has_members = bool(properties) or "additionalProperties" in part.schema
    return has_members and all(values is None or value[key] in values for key, values in tags.items())


def _takes_as_it_is(part: Place, value: JsonValue) -> bool:
    """As the other branch of a union may."""
    if (values := listed_values(part)) is not None:
        return value in values
    return PARSE not in part.schema and isinstance(value, str) and "string" in type_names(part)
