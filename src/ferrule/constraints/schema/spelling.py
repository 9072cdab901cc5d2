"""Respells what clients write for JSON Schema, where it can mean only one thing."""

from __future__ import annotations

import json
from typing import Any

from ferrule.constraints.schema.subschemas import subschemas

_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_PYTHON_TYPES = {
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "str": "string",
    "list": "array",
    "dict": "object",
}
_MAY_BE_NULL = ("const", "default")


def type_named(name: object) -> str | None:
    """JSON Schema's own name for a type in any case, as Gemini writes them, or under Python's name."""
    lowered = "null" if name is None else name.lower() if isinstance(name, str) else ""
    return lowered if lowered in _TYPES else _PYTHON_TYPES.get(lowered)


def standard_schema(source: str) -> Any:
    """Reads a schema without the null keywords that SDKs write for fields which were never set."""
    schema = json.loads(source)
    for _, part in subschemas(schema):
        for keyword in [keyword for keyword, value in part.items() if value is None and keyword not in _MAY_BE_NULL]:
            del part[keyword]
        if isinstance(given := part.get("type"), list):
            part["type"] = [type_named(name) or name for name in given]
        elif given:
            part["type"] = type_named(given) or given
    return schema
