"""A schema's fields as a short list in words, which small models follow better than the schema itself."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ferrule.admission.constraint_fields import as_source
from ferrule.constraints.schema.decimals import is_decimal_text
from ferrule.constraints.schema.parts import alternatives, description_of, items_of, listed_values, type_names
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.core.errors import Refusal
from ferrule.core.quote import KEYWORD as QUOTE
from ferrule.core.quote import PARSE
from ferrule.core.types import Json

_DEEPEST = 6
_MOST_PARTS, _MOST_CHARACTERS = 200_000, 2_000_000


class _Budget:
    """A part is listed wherever it is referred to, so a short schema may stand for a list of any length."""

    def __init__(self) -> None:
        self._parts = self._characters = 0

    def alternatives(self, place: Place) -> list[Place]:
        self._parts += len(found := alternatives(place))
        self._check()
        return found

    def spend(self, text: str) -> str:
        self._characters += len(text)
        self._check()
        return text

    def _check(self) -> None:
        if self._parts > _MOST_PARTS or self._characters > _MOST_CHARACTERS:
            raise Refusal("schema", 'has too many fields to list for the model; set show_schema to "json" or "none"')


def field_lines(schema: Json) -> list[str]:
    try:
        return list(_fields(Place.root(standard_schema(as_source("schema", schema))), _Budget(), 0))
    except SchemaError:
        return []  # compiling the schema will name the fault


def _fields(place: Place, budget: _Budget, depth: int, within: tuple[int, ...] = ()) -> Iterator[str]:
    for each in budget.alternatives(place):
        if id(each.schema) in within or len(within) == _DEEPEST:
            continue
        inside = (*within, id(each.schema))
        for name in each.get("properties", dict) if "properties" in each.schema else ():
            field = each.child("properties", name)
            about = description_of(field)
            yield budget.spend(f"{'  ' * depth}- {name} ({_kind(field, budget)})" + (f": {about}" if about else ""))
            yield from _fields(field, budget, depth + 1, inside)
        yield from _fields(items_of(each), budget, depth, inside)


def _kind(place: Place, budget: _Budget, depth: int = 0) -> str:
    kinds: list[str] = []
    parsed = next((each.schema[PARSE] for each in alternatives(place) if PARSE in each.schema), None)
    for each in budget.alternatives(place):
        schema = each.schema
        if "number" in kinds and is_decimal_text(schema):
            continue
        if (values := listed_values(each)) is not None:
            kinds += [budget.spend(json.dumps(value, ensure_ascii=False)) for value in values]
            continue
        for name in type_names(each):
            if name == "array" and depth < _DEEPEST:
                kinds.append(f"list of {_kind(items_of(each), budget, depth + 1)}")
            elif parsed and name != "null":
                kinds.append(f"exact quote of the {parsed}")
            elif name == "string":
                kinds.append("exact quote" if schema.get(QUOTE) else str(schema.get("format", "text")))
            elif name:
                kinds.append("null if the text does not say" if name == "null" else str(name))
    return " or ".join(dict.fromkeys(kinds)) or "any value"
