"""Finds what is probably a mistake in a schema. JSON Schema ignores what it does not know, so these enforce nothing."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice

from ferrule.constraints.schema.formats import FORMATS
from ferrule.constraints.schema.spelling import type_named
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.core.errors import Refusal, brief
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
ENFORCED = {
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
_KEYWORDS = ENFORCED | _ANNOTATIONS
_SYNONYMS = {"regex": "pattern", "choices": "enum", "fields": "properties", "quote": QUOTE, "parse": PARSE}
_OF_A_BARE_OBJECT = {"type", "required", "additionalProperties"}
_USUAL_TYPES = ("string", "str", "integer", "int", "number", "float", "boolean", "bool")
_HOW_TO_WRITE = 'A record is written {"type": "object", "properties": {...}}.'
_FORMAT_SYNONYMS = {"url": "uri", "guid": "uuid", "timestamp": "date-time"}
_WRAPPED_IN = ("schema", "json_schema", "parameters", "input_schema", "function")
_MOST_WARNINGS = 20
_MOST_COMPARISONS = 500  # of names, which are slow; a schema may have a million characters
_LONGEST_NAME = 40


def likely_mistakes(schemas: Mapping[str, object]) -> list[Json]:
    """Each has a `pointer` and a `message` with the likely fix. A schema is under its tool's name, or else under ""."""
    reviewer = _Reviewer()
    found = (
        {"pointer": f"{name}#{pointer[-200:]}", "message": message}
        for name, schema in schemas.items()
        for pointer, part in subschemas(schema)
        for message in reviewer.mistakes(part, schema)
    )
    return list(islice(found, _MOST_WARNINGS))


def mistakes_in_words(schema: object) -> list[str]:
    return [f"At {each['pointer']} of the schema: {each['message']}" for each in likely_mistakes({"": schema})]


def refuse_if_idle(param: str, schemas: Mapping[str, object]) -> None:
    """Raises if each of them enforces nothing by an evident mistake, so one odd tool blocks no other."""
    reviewer, first = _Reviewer(), None
    for name, schema in schemas.items():
        if not (isinstance(schema, dict) and (mistake := reviewer.evident_mistake(schema))):
            return
        first = first or (f"in {name}, {mistake}" if name else mistake)
    if first:
        raise Refusal(param, f"enforces nothing: {first}")


def _wrapper(schema: Json) -> str | None:
    if ENFORCED.intersection(schema) - {"type"} or schema.get("type") not in (None, "json_schema", "function"):
        return None
    path, inner = [], schema
    while key := next((key for key in _WRAPPED_IN if isinstance(inner.get(key), dict)), None):
        path.append(key)
        inner = inner[key]
    return f'This is a wrapper around a schema; give only the value of "{".".join(path)[:200]}".' if path else None


class _Reviewer:
    def __init__(self) -> None:
        self._comparisons = 0

    def mistakes(self, part: Json, root: object) -> list[str]:
        if part is root and (evident := self.evident_mistake(part)):
            return [evident]
        found = [*self._unknown_keywords(part), *_for_another_type(part), *self._names(part), *self._format(part)]
        found += _beside_reference(part, root)
        if part is root and part and not found and not ENFORCED.intersection(part):
            return [f"This allows any JSON at all. {_HOW_TO_WRITE}"]
        return found

    def evident_mistake(self, schema: Json) -> str | None:
        """In a schema that says nothing of its value's parts, and was plainly meant to."""
        if wrapper := _wrapper(schema):
            return wrapper
        asserted, unknown = ENFORCED.intersection(schema), _unknown_keys(schema)
        if asserted - _OF_A_BARE_OBJECT:
            return None
        if schema.get("type", "object") != "object":  # enforced, unless "type" is a field among others
            return next((_as_field(key, schema) for key in unknown if schema[key] in _USUAL_TYPES), None)
        # With no type, a field may even have the name of an annotation, as in {"title": "string"}.
        named = [key for key in schema if "type" not in schema and schema[key] in _USUAL_TYPES]
        if fields := [key for key in unknown if _as_schema(schema[key]) and not self._meant(key)] or named:
            return _as_field(fields[0], schema)
        if not unknown:
            return None
        if misspelt := next((key for key in unknown if self._meant(key) in ENFORCED), None):
            return self._unknown(misspelt, schema) if not asserted or self._meant(misspelt) == "properties" else None
        is_example = not asserted or any(isinstance(schema[key], dict | list) for key in unknown)
        return f"{brief(unknown[0])} is no keyword, so this allows any JSON. {_HOW_TO_WRITE}" if is_example else None

    def _unknown_keywords(self, part: Json) -> Iterator[str]:
        for key in _unknown_keys(part)[:_MOST_WARNINGS]:
            yield self._unknown(key, part)
        for key in (key for key in part if key.startswith(("x-", "$")) and key not in _KEYWORDS):
            if self._meant(key):
                yield self._unknown(key, part)

    def _unknown(self, key: str, part: Json) -> str:
        if meant := self._meant(key, part.get("type")):
            return f'{brief(key)} is no keyword, so it is ignored; write "{meant}".'
        if "properties" not in part and part.get("type", "object") == "object" and _as_schema(part[key]):
            return _as_field(key, part)
        return f"{brief(key)} is no keyword, so it is ignored."

    def _meant(self, key: str, kind: object = None) -> str | None:
        if key in ("min", "max"):
            return _LIMITS.get(str(kind), _LIMITS["number"])[key == "max"]
        return _SYNONYMS.get(key) or self._nearest(key, ENFORCED | {"description", PARSE})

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
        if isinstance(name, str) and name not in FORMATS:
            same = (each for each in FORMATS if _plain(each) == _plain(name))
            if meant := _FORMAT_SYNONYMS.get(name.lower()) or next(same, None):
                yield f'{brief(name)} is no format, so it is ignored; write "{meant}".'
            elif part.get("type") not in ("integer", "number"):  # OpenAPI's int32 and double say nothing more
                yield f"{brief(name)} is no format that is known here, so it is ignored; a pattern is enforced."

    def _nearest(self, word: str, known: Collection[str]) -> str | None:
        self._comparisons += 1 + len(known) // len(_KEYWORDS)
        if self._comparisons > _MOST_COMPARISONS or len(word) > _LONGEST_NAME:
            return None
        by_plain = {_plain(each): each for each in sorted(known)}
        likeness = 0.75 if len(word) < 5 else 0.8  # two swapped letters of four are still alike
        return next((by_plain[each] for each in get_close_matches(_plain(word), by_plain, 1, likeness)), None)


def _unknown_keys(part: Json) -> list[str]:
    """Extensions begin with x- or $, and a leading underscore is how people comment a keyword out."""
    return [key for key in part if key not in _KEYWORDS and not key.startswith(("_", "x-", "$"))]


def _as_field(key: str, part: Json) -> str:
    name = key[:_LONGEST_NAME]
    fix = {"type": "object", "properties": {name: _as_schema(part[key])}, "required": [name]}
    return f"{brief(name)} is no keyword for a field, so it is ignored. Fields are written {json.dumps(fix)}."


def _beside_reference(part: Json, root: object) -> list[str]:
    version = root.get("$schema") if "$ref" in part and isinstance(root, dict) else None
    ignored = sorted(ENFORCED.intersection(part) - {"$ref", "type"}) if "/draft-0" in str(version) else []
    return [f'"{keyword}" is ignored beside "$ref" in this version; join the two with "allOf".' for keyword in ignored]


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
