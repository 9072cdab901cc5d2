"""Finds the parts of a schema that are schemas themselves, as opposed to names and values."""

from __future__ import annotations

from collections.abc import Iterator

from ferrule.constraints.pointers import pointer_step
from ferrule.core.types import Json

_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_ONE_OR_LISTED = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}


def subschemas(schema: object) -> Iterator[tuple[str, Json]]:
    """Each with its pointer, the root first. The caller may change one before its own parts are looked for."""
    waiting: list[tuple[str, object]] = [("", schema)]
    while waiting:
        pointer, part = waiting.pop()
        if isinstance(part, dict):
            yield pointer, part
            waiting += reversed([(pointer + steps, child) for steps, child in _children(part)])


def _children(schema: Json) -> Iterator[tuple[str, object]]:
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            yield from ((f"/{keyword}{pointer_step(name)}", child) for name, child in value.items())
        elif keyword in _ONE_OR_LISTED and isinstance(value, list):
            yield from ((f"/{keyword}/{index}", child) for index, child in enumerate(value))
        elif keyword in _ONE_OR_LISTED:
            yield f"/{keyword}", value
