"""Finds the schema among a request's constraint fields."""

from __future__ import annotations

import json

from ferrule.errors import Refusal, brief
from ferrule.request import Json

CONSTRAINT_FIELDS = ("response_format", "structured_outputs")


def read_schema(fields: Json) -> tuple[str, Json] | None:
    found = [(name, schema) for name, value in fields.items() if (schema := _schema_in(name, value)) is not None]
    if len(found) > 1:
        raise Refusal(found[1][0], f"conflicts with {found[0][0]}; a request carries one constraint")
    return found[0] if found else None


def _schema_in(name: str, value: object) -> Json | None:
    if not isinstance(value, dict):
        raise Refusal(name, f"should be an object, but is {brief(value)}")
    if name == "structured_outputs" and value.keys() == {"json"}:
        schema = value["json"]
    elif value.get("type") == "text":
        return None
    elif value.get("type") == "json_object":
        schema = {"type": "object"}
    elif value.get("type") == "json_schema" and isinstance(inner := value.get("json_schema", value), dict):
        schema = inner.get("schema")
    else:
        raise Refusal(name, f"is not a JSON schema constraint: {brief(value)}")
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
    except ValueError as error:
        raise Refusal(name, f"the schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise Refusal(name, f"the schema should be an object, but is {brief(schema)}")
    return schema
