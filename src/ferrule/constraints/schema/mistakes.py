"""Finds what is probably a mistake in a schema. JSON Schema ignores what it does not know, so these enforce nothing."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice

from ferrule.constraints.schema.spelling import type_named
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.errors import brief
from ferrule.core.quote import KEYWORD as QUOTE
from ferrule.core.quote import PARSE
from ferrule.core.types import Json

_FOR_TYPE = {
    "string": {"minLength", "maxLength", "pattern", QUOTE},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "object": {"properties", "required", "minProperties", "maxProperties", "patternProperties", "propertyNames"},
}
_LIMITS = {"string": ("minLength", "maxLength"), "number": ("minimum", "maximum"), "array": ("minItems", "maxItems")}
_ASSERTIONS = {
    *(keyword for keywords in _FOR_TYPE.values() for keyword in keywords),
    *("type", "enum", "const", "format", "nullable", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("$ref", "$dynamicRef", "$recursiveRef", "dependencies", "dependentRequired", "dependentSchemas"),
    *(
        "additionalProperties",
        "unevaluatedProperties",
        "additionalItems",
        "unevaluatedItems",
        "minContains",
        "maxContains",
    ),
}
_ANNOTATIONS = {
    *("title", "description", "default", "example", "examples", "deprecated", "readOnly", "writeOnly", "discriminator"),
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$comment", "$defs", "definitions"),
    *("contentEncoding", "contentMediaType", "contentSchema", "$vocabulary", "enumNames", "propertyOrdering"),
    PARSE,
}
_KEYWORDS = _ASSERTIONS | _ANNOTATIONS
_SYNONYMS = {"regex": "pattern", "choices": "enum", "fields": "properties", "quote": QUOTE, "parse": PARSE}
_FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
_FORMAT_SYNONYMS = {"url": "uri", "guid": "uuid", "timestamp": "date-time"}
_WRAPPED_IN = ("schema", "json_schema", "parameters", "input_schema", "function")
_MOST_WARNINGS = 20
_MOST_COMPARISONS = 500  # of names, which are slow; a schema may have a million characters
_LONGEST_NAME = 40


def likely_mistakes(schemas: Mapping[str, object], is_for_extract: bool = False) -> list[Json]:
    """Each has a `pointer` and a `message` with the likely fix. A schema is under its tool's name, or else under ""."""
    reviewer = _Reviewer(is_for_extract)
    found = (
        {"pointer": f"{name}#{pointer[-200:]}", "message": message}
        for name, schema in schemas.items()
        for pointer, part in subschemas(schema)
        for message in reviewer.mistakes(part, is_root=not pointer)
    )
    return list(islice(found, _MOST_WARNINGS))


def _wrapper(schema: Json) -> str | None:
    if _ASSERTIONS.intersection(schema) - {"type"} or schema.get("type") not in (None, "json_schema", "function"):
        return None
    path, inner = [], schema
    while key := next((key for key in _WRAPPED_IN if isinstance(inner.get(key), dict)), None):
        path.append(key)
        inner = inner[key]
    return f'This is a wrapper around a schema; give only the value of "{".".join(path)[:200]}".' if path else None


class _Reviewer:
    def __init__(self, is_for_extract: bool) -> None:
        self._comparisons, self._is_for_extract = 0, is_for_extract

    def mistakes(self, part: Json, is_root: bool) -> list[str]:
        if is_root and (wrapper := _wrapper(part)):
            return [wrapper]
        found = [*self._unknown_keywords(part), *_for_another_type(part), *self._names(part), *self._format(part)]
        if PARSE in part and not self._is_for_extract:
            found.append(f'Only `extract` follows "{PARSE}". In any other request, the model writes the value itself.')
        if is_root and part and not found and not _ASSERTIONS.intersection(part):
            return ['This allows any JSON at all. A record is written {"type": "object", "properties": {...}}.']
        return found

    def _unknown_keywords(self, part: Json) -> Iterator[str]:
        fields = []
        # A leading underscore is how people comment a keyword out.
        for key in (key for key in part if key not in _KEYWORDS and not key.startswith("_")):
            meant = _SYNONYMS.get(key) or self._nearest(key, _ASSERTIONS | {"description", PARSE})
            if meant:
                yield f'{brief(key)} is no keyword, so it is ignored; write "{meant}".'
            elif "properties" not in part and not key.startswith(("x-", "$")) and _as_schema(part[key]):
                fields.append(key)
        if fields and part.get("type", "object") == "object":
            first = fields[0][:_LONGEST_NAME]
            fix = {"type": "object", "properties": {first: _as_schema(part[fields[0]])}, "required": [first]}
            yield f"{brief(first)} is no keyword, so it is ignored. Fields are written {json.dumps(fix)}."

    def _names(self, part: Json) -> Iterator[str]:
        properties, required = part.get("properties"), part.get("required")
        if not isinstance(properties, dict):
            return
        for keyword in ("required", "additionalProperties"):
            if isinstance(properties.get(keyword), bool | list):
                yield f'"{keyword}" stands among the properties; move it beside "properties".'
        for name in required if isinstance(required, list) else ():
            if isinstance(name, str) and name not in properties and (meant := self._nearest(name, properties)):
                yield f'"required" has {brief(name)}, which is no property; write {brief(meant)}.'

    def _format(self, part: Json) -> Iterator[str]:
        name = part.get("format")
        if isinstance(name, str) and name not in _FORMATS:
            same = (each for each in _FORMATS if _plain(each) == _plain(name))
            if meant := _FORMAT_SYNONYMS.get(name.lower()) or next(same, None):
                yield f'{brief(name)} is no format, so it is ignored; write "{meant}".'

    def _nearest(self, word: str, known: Collection[str]) -> str | None:
        self._comparisons += 1 + len(known) // len(_KEYWORDS)
        if self._comparisons > _MOST_COMPARISONS or len(word) > _LONGEST_NAME:
            return None
        by_plain = {_plain(each): each for each in sorted(known)}
        likeness = 0.75 if len(word) < 5 else 0.8  # two swapped letters of four are still alike
        return next((by_plain[each] for each in get_close_matches(_plain(word), by_plain, 1, likeness)), None)


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


def _as_schema(value: object) -> Json | None:
    """What a field was meant to be, if the value looks like a type."""
    named = value.get("type") if isinstance(value, dict) else "array" if isinstance(value, list) else value
    return {"type": kind} if named and (kind := type_named(named)) else None


def _for_another_type(part: Json) -> Iterator[str]:
    given = part.get("type")
    names = ["number" if name == "integer" else name for name in (given if isinstance(given, list) else [given])]
    kinds = [name for name in names if name != "null"]
    if len(kinds) != 1 or not isinstance(kind := kinds[0], str) or kind not in (*_FOR_TYPE, "boolean"):
        return
    for other, keywords in _FOR_TYPE.items():
        for keyword in sorted(keywords.intersection(part)) if other != kind else ():
            if keyword in _LIMITS.get(other, ()) and kind in _LIMITS:
                fix = f'write "{_LIMITS[kind][keyword.startswith("max")]}"'
            else:
                fix = 'move it into "items"' if kind == "array" else "change the type, or remove it"
            yield f'"{keyword}" is for the type {other}, so it is ignored for this {kind}; {fix}.'
