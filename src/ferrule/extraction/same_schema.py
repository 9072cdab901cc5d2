"""Whether a client's schema is a tuned model's, after what SDKs do to one on its way.

They reword it, write references out, close every object and require every field.
"""

from __future__ import annotations

from typing import Any

from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ferrule.admission.model_schema import ADDED_PATTERNS
from ferrule.constraints.pointers import pointer_step
from ferrule.core.types import Json

_NO_BEARING = {"title", "description", "default", "examples", "$comment", "$schema", "$defs", "definitions", "required"}
_ONE_SCHEMA = {"items", "additionalProperties"}
_LISTED_SCHEMAS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_MOST_HOPS = 32


def difference(given: Json, own: Json) -> str | None:
    """The pointer of the first place where they differ, if any."""
    waiting: list[tuple[str, Any, Any]] = [("#", given, own)]
    seen = set()
    while waiting:
        where, one, other = waiting.pop()
        if (pair := (id(one), id(other))) in seen:
            continue
        seen.add(pair)
        if not (isinstance(one, dict) and isinstance(other, dict)):
            if one != other:
                return where
            continue
        one, other = _rules(one, given), _rules(other, own)
        for keyword in one | other:
            place = where + pointer_step(keyword)
            if keyword not in one or keyword not in other:
                return place
            ours, theirs = _parts(keyword, one[keyword]), _parts(keyword, other[keyword])
            if ours is None or theirs is None:
                if one[keyword] != other[keyword]:
                    return place
            elif unshared := ours.keys() ^ theirs.keys():
                return place + min(unshared)
            else:
                waiting += [(place + step, ours[step], theirs[step]) for step in reversed(ours)]
    return None


def with_required(data: JsonValue, schema: object, root: Json) -> JsonValue:
    """Gives each field that is required and absent its default, or else null. The result has yet to be checked."""
    if not isinstance(schema, dict) or not isinstance(data, dict | list):
        return data
    schema = _resolved(schema, root)
    kind = "object" if isinstance(data, dict) else "array"
    branches = [_resolved(each, root) for each in schema.get("anyOf", ()) if isinstance(each, dict)]
    if len(fitting := [each for each in branches if each.get("type") == kind]) == 1:
        schema = fitting[0]
    if isinstance(data, list):
        return [with_required(item, schema.get("items"), root) for item in data]
    properties, required = schema.get("properties", {}), schema.get("required")
    absent = {
        name: _resolved(part, root).get("default")
        for name, part in properties.items()
        if name not in data and isinstance(required, list) and name in required and isinstance(part, dict)
    }
    return {name: with_required(value, properties.get(name), root) for name, value in data.items()} | absent


def _rules(schema: Json, root: Json) -> Json:
    return {
        keyword: value
        for keyword, value in _resolved(schema, root).items()
        if keyword not in _NO_BEARING
        and not (keyword == "additionalProperties" and value is False)
        and not (keyword == "pattern" and value in ADDED_PATTERNS)
    }


def _parts(keyword: str, value: object) -> Json | None:
    """The schemas under a keyword, by the rest of their pointers."""
    if keyword == "properties" and isinstance(value, dict):
        return {pointer_step(name): part for name, part in value.items()}
    if keyword in _LISTED_SCHEMAS and isinstance(value, list):
        return {f"/{index}": part for index, part in enumerate(value)}
    return {"": value} if keyword in _ONE_SCHEMA else None


def _resolved(schema: Json, root: Json) -> Json:
    """With what it refers to written out in it."""
    for _ in range(_MOST_HOPS):
        match schema:
            case {"$ref": str(reference), **rest} if isinstance(target := _target(reference, root), dict):
                schema = target | rest
            case {"allOf": [dict(only)], **rest}:
                schema = only | rest
            case _:
                break
    return schema


def _target(reference: str, root: Json) -> object:
    try:
        return Registry[Any]().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return None
