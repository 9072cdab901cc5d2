"""JSON Schema as the final check reads it: ECMA patterns, decimal `multipleOf`, formats, and OpenAPI's `nullable`."""

from __future__ import annotations

import datetime
import importlib.util
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import jsonschema
import referencing
import regex

from ferrule.constraints.schema.formats import format_of, is_local_time
from ferrule.constraints.schema.places import reads_nullable, version_of

Keyword = Callable[[Any, Any, Any, Any], Iterable[jsonschema.ValidationError] | None]

# The library checks the others only if further packages happen to be installed.
_CHECKED_IN_FULL = ("date", "date-time", "time", "ipv4", "ipv6", "uuid")
_READING_PATTERNS = ("pattern", "patternProperties", "additionalProperties", "unevaluatedProperties")
_ECMA_ESCAPE = regex.compile(r"\\\\|\\[xu]\{(\w+)\}|(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)")


@lru_cache(512)
def compiled_pattern(pattern: str) -> regex.Pattern[str]:
    def respell(escape: regex.Match[str]) -> str:
        code = int(escape[1], 16) if escape[1] else ord(json.loads(f'"{escape[2]}"')) if escape[2] else None
        return escape[0] if code is None else f"\\U{code:08x}"

    return regex.compile(_ECMA_ESCAPE.sub(respell, pattern))


@cache
def _with_ecma_patterns(module: str) -> Any:
    """A copy of a module of jsonschema. That has no setting for patterns, and other code in the process uses it too."""
    spec: Any = importlib.util.find_spec(module)
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    names = vars(copy)
    names["re"] = SimpleNamespace(search=lambda pattern, text: compiled_pattern(pattern).search(text))
    names |= {name: _copied(each) for name, each in names.items() if name[:5] == "find_" and each.__module__ != module}
    return copy


def _copied(function: Any) -> Any:
    return getattr(_with_ecma_patterns(function.__module__), function.__name__)


def validator_for(schema: Any, own_keywords: Mapping[str, Keyword]) -> jsonschema.protocols.Validator:
    @cache
    def extended(version: Any) -> Any:
        keywords = {
            name: _copied(own) if name in _READING_PATTERNS else own for name, own in version.VALIDATORS.items()
        }
        keywords |= {"multipleOf": _multiple_of, "format": _format, **own_keywords}
        if reads_nullable(schema):
            keywords = {name: _unless_nullable(keyword) for name, keyword in keywords.items()}
        extend: Any = jsonschema.validators.extend
        kind = extend(version, keywords)
        plain_evolve = kind.evolve

        def evolve(self: Any, **changes: Any) -> Any:
            """At a subschema with `$schema`, the library would go back to its own keywords."""
            new = plain_evolve(self, **changes)
            theirs: Any = type(new)
            if theirs is kind:
                return new
            return extended(theirs)(new.schema, registry=referencing.Registry(), _resolver=new._resolver)

        kind.evolve = evolve
        return kind

    validator: jsonschema.protocols.Validator = extended(version_of(schema))(schema, registry=referencing.Registry())
    return validator


def _unless_nullable(keyword: Keyword) -> Keyword:
    def check(validator: Any, argument: Any, value: Any, schema: Any) -> Iterable[jsonschema.ValidationError] | None:
        return () if value is None and schema.get("nullable") is True else keyword(validator, argument, value, schema)

    return check


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"is no multiple of {step}")


def _format(validator: Any, name: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(value, str) and not _has_format(value, schema):
        yield jsonschema.ValidationError(f"is no {name}")


def _has_format(text: str, schema: dict[str, Any]) -> bool:
    name, form = schema["format"], format_of(schema)
    if form is None or form.outline is None:
        return True
    if not re.fullmatch(form.outline, text):
        return False
    if not is_local_time(form):
        return name not in _CHECKED_IN_FULL or jsonschema.Draft202012Validator.FORMAT_CHECKER.conforms(text, name)
    try:
        (datetime.time if name == "time" else datetime.datetime).fromisoformat(text)
    except ValueError:
        return False
    return True
