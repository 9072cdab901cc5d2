"""The fields with `x-parse`: the model writes a quote for each, and the user gets the value that it stands for."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from typing import NamedTuple, TypeVar

from pydantic import JsonValue

from ferrule.constraints.pointers import pointer_step
from ferrule.constraints.schema.parts import alternatives, conjuncts, listed_values, members_of_any, type_names
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.errors import brief
from ferrule.core.quote import DATE, KEYWORD, PARSE, PARSED_TYPES
from ferrule.core.types import Json
from ferrule.values.errors import NoValue, Unparsed
from ferrule.values.parser import PATTERNS, Parser

Path = tuple[str | int, ...]
Key = TypeVar("Key", str, int)

_KEPT = ("title", "description", "$defs", "definitions", "$schema", "$id", "$anchor")
_OWN_PATTERN = "x-parse-pattern"  # keeps the user's `pattern`, whose place that of the quote takes


class Parsed(NamedTuple):
    data: JsonValue
    left_empty: dict[Path, str]  # with the cause

    @property
    def warnings(self) -> list[str]:
        return [f"{_name(path)} is left empty: {cause}" for path, cause in self.left_empty.items()]


class ParsedFields:
    """`written_schema` is what the model is held to. It raises `SchemaError` for a keyword that is misused."""

    def __init__(self, schema: Json, parser: Parser) -> None:
        self._parser, self._are_any = parser, any(part.get(PARSE, False) is not False for _, part in subschemas(schema))
        marked = _with_quotes(schema) if self._are_any else schema
        self._root, self.written_schema = Place.root(marked), deepcopy(marked)
        for _, part in subschemas(self.written_schema):
            part.pop(PARSE, None)
            part.pop(_OWN_PATTERN, None)

    def __bool__(self) -> bool:
        return self._are_any

    def parsed(self, written: JsonValue, text: str) -> Parsed:
        """A record with values for its quotes. `Unparsed` names a field that has none, or two."""

        def parse(part: Json, value: JsonValue) -> JsonValue:
            if not isinstance(value, str):
                return value
            return self._parser.parse(part[PARSE], value, text, part.get(_OWN_PATTERN))

        walk = _Walk(parse, may_leave_empty=True)
        return Parsed(walk.converted(written, [self._root], ()) if self else written, walk.left_empty)

    def quoted(self, data: JsonValue, text: str) -> JsonValue:
        """A labelled record as the model should write it. `Unparsed` names a value that the text lacks."""

        def quote(part: Json, value: JsonValue) -> JsonValue:
            kind = part[PARSE]
            return self._parser.find_quote(
                kind, value if kind == DATE else _as_number(value), text, part.get(_OWN_PATTERN)
            )

        return _Walk(quote, may_leave_empty=False).converted(data, [self._root], ()) if self else data


def _name(path: Path) -> str:
    return "".join(map(pointer_step, path))[1:] or "the answer"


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
            if patterns := [each.schema["pattern"] for each in alternatives(place) if "pattern" in each.schema]:
                part[_OWN_PATTERN] = patterns[0]
    return marked


def _kind(place: Place) -> str | None:
    """Its own, or that of a part which it must satisfy too."""
    for each in conjuncts(place):
        if each.schema.get(PARSE, False) is not False:
            if (kind := each.schema[PARSE]) not in list(PARSED_TYPES):
                raise each.error(PARSE, f'should be "date" or "amount", but is {brief(kind)}')
            return str(kind)
    return None


class _Walk:
    def __init__(self, convert: Callable[[Json, JsonValue], JsonValue], may_leave_empty: bool) -> None:
        self.left_empty: dict[Path, str] = {}
        self._convert, self._may_leave_empty = convert, may_leave_empty

    def converted(self, value: JsonValue, places: list[Place], path: Path, is_optional: bool = False) -> JsonValue:
        """An optional value that is none comes back as None, and its path is among those left empty."""
        parts = [each for place in places for each in alternatives(place)]
        if isinstance(value, dict):
            parts = [part for part in parts if _may_describe(part, value)]
            required = {key for part in parts for key in part.schema.get("required", ())}
            return dict(self._members(value.items(), parts, path, required))
        if isinstance(value, list):
            return [item for _, item in self._members(enumerate(value), parts, path, ())]
        faults = []
        for part in parts if value is not None else ():
            try:
                if part.schema.get(PARSE):
                    return self._convert(part.schema, value)
            except Unparsed as error:
                faults.append(error)
        if not faults or any(_takes_as_it_is(part, value) for part in parts):
            return value
        if (
            self._may_leave_empty
            and (is_optional or _takes_null(parts))
            and all(type(each) is NoValue for each in faults)
        ):
            self.left_empty[path] = str(faults[0])
            return None
        raise Unparsed(f"{_name(path)}: {faults[0]}") from faults[0]

    def _members(
        self, members: Iterable[tuple[Key, JsonValue]], parts: list[Place], path: Path, required: Collection[object]
    ) -> Iterator[tuple[Key, JsonValue]]:
        for key, member in members:
            places = members_of_any(parts, key)
            is_fixed = key in required or any("prefixItems" in part.schema for part in parts)
            value = self.converted(member, places, (*path, key), not is_fixed)
            if (*path, key) not in self.left_empty or _takes_null(each for one in places for each in alternatives(one)):
                yield key, value


def _takes_null(parts: Iterable[Place]) -> bool:
    return any("null" in type_names(part) for part in parts)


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
    return not part.schema.get(PARSE) and isinstance(value, str) and "string" in type_names(part)
