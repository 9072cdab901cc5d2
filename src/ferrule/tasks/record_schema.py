"""A schema as a record of fields, each of which can be left out of an answer and filled in afterwards."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from ferrule.admission.constraint_fields import as_source
from ferrule.constraints import validation
from ferrule.constraints.schema.logic import ASSERTIONS
from ferrule.constraints.schema.parts import (
    alternatives,
    description_of,
    is_quote,
    items_of,
    listed_values,
    members,
    quotes_in,
    type_names,
)
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import FerruleError, Refusal, first_line
from ferrule.core.types import Json
from ferrule.values.fields import ParsedFields
from ferrule.values.parser import Parser

# With any other keyword, one field's value may depend on another's.
_PLAIN_ASSERTIONS = {"type", "properties", "required", "additionalProperties"}
_LONGEST_KEY = 128
_INNER_REFERENCES = ('"$ref": "#"', '"$ref": "#/properties')

Check = Callable[[Spec, str], None]  # raises a `ConstraintError` for JSON that breaks the schema


@dataclass(frozen=True)
class Field:
    empty: tuple[JsonValue, ...]  # null or [], if the field may be empty
    labels: tuple[JsonValue, ...]  # all of its values, if they are listed
    holds: Literal["quote", "quotes"] | None  # if it holds nothing else, as the model writes it
    lists_quotes: bool  # and the schema does not say whether they may repeat
    description: str


class RecordSchema:
    """`fields` is empty for a schema that is no plain record, and the model then writes every answer whole."""

    def __init__(self, schema: Json, parser: Parser | None = None, check: Check | None = None) -> None:
        self._check = check or _check_here
        self.schema: Json = standard_schema(as_source("schema", schema))
        self._source = json.dumps(self.schema)
        if '"pattern' in self._source:
            validation.read_ecma_patterns()
        try:
            self.parsing = ParsedFields(self.schema, parser or Parser())
            self.written = self.parsing.written_schema  # with quotes for its dates and amounts
            self._root, self._written_root = Place.root(self.schema), Place.root(self.written)
            # With nothing required, one field can be checked alone.
            self._any_fields = json.dumps(self.schema | {"required": []})
            self._any_written_fields = json.dumps(self.written | {"required": []})
            self.fields = {name: self._field(name) for name in self._plain_names()}
        except SchemaError as error:
            raise Refusal("schema", f"cannot be enforced: {error}") from None

    def asked(self, without: Collection[str], is_sparse: bool, has_unique_quotes: bool) -> Json:
        """What the model is held to. In a sparse answer, the fields that are empty are left out."""
        if not self.fields:
            return self.written
        fields = {name: field for name, field in self.fields.items() if name not in without}
        needed = self.schema.get("required", [])
        required = [name for name in fields if name in needed and not (is_sparse and fields[name].empty)]
        properties = {
            name: self.written["properties"][name] | {"uniqueItems": True}
            if has_unique_quotes and fields[name].lists_quotes
            else self.written["properties"][name]
            for name in ([*required, *fields] if is_sparse else fields)
        }
        return self.written | {"properties": properties, "required": required}

    def sparse(self, data: JsonValue, text: str, without: Collection[str]) -> JsonValue:
        """The answer that stands for this record."""
        data = self.parsing.quoted(data, text)
        if not (self.fields and isinstance(data, dict)):
            return data
        required = self.asked(without, True, False)["required"]
        kept = [name for name in self.fields if name in data and name not in without]
        optional = [name for name in kept if name not in required and (data[name],) != self.fields[name].empty]
        return {name: data[name] for name in (*required, *optional)}

    def whole(self, data: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        """With the fields that were left out, in the schema's order."""
        empty = {name: json.loads(json.dumps(field.empty[0])) for name, field in self.fields.items() if field.empty}
        values = empty | dict(data)
        return {name: values[name] for name in self.fields if name in values} | values

    def quotes(self, value: JsonValue, name: str | None = None) -> Iterator[str]:
        """Those in one field's value, or in a whole record, as the model writes it."""
        return quotes_in(value, [self._written_root] if name is None else members(self._written_root, name))

    def fault(self, data: JsonValue, text: str | None) -> str | None:
        """Without a text, quotes are not checked."""
        return self._fault(self._source, data, text)

    def field_fault(self, name: str, value: JsonValue) -> str | None:
        return self._fault(self._any_fields, {name: value}, None)

    def can_write(self, name: str, value: JsonValue) -> bool:
        """Whether the model could give a field this value, if its quotes are in the text."""
        return not self._fault(self._any_written_fields, {name: value}, None)

    @property
    def columns(self) -> list[str]:
        properties = self.schema.get("properties")
        return list(properties) if isinstance(properties, dict) else []

    def keys_without_pattern(self) -> list[str]:
        """At any depth. A pattern already keeps a model from filling a field with whatever is at hand."""
        objects = (part.get("properties") for _, part in subschemas(self.schema))
        fields = [each for properties in objects if isinstance(properties, dict) for each in properties.items()]
        patterned = {name for name, field in fields if _has_pattern(field)}
        return list(dict.fromkeys(name for name, _ in fields if name not in patterned and len(name) <= _LONGEST_KEY))

    def plain_optional_quotes(self) -> list[str]:
        """The fields that may be empty, and that take any words of the text as they stand."""
        free, declared, written = set(self.keys_without_pattern()), self.schema, self.written
        return [
            name
            for name, field in self.fields.items()
            if field.holds and field.empty and name in free
            if declared["properties"][name] == written["properties"][name]
        ]

    def _fault(self, source: str, data: JsonValue, text: str | None) -> str | None:
        try:
            self._check(Spec("json", source, quotable=None if text is None else (text,)), json.dumps(data))
        except ConstraintError as error:
            return str(error)
        except FerruleError:
            raise
        except Exception as error:  # jsonschema fails in many ways on a malformed schema
            raise Refusal("schema", f"cannot be enforced: {first_line(error)}") from None
        return None

    def _plain_names(self) -> list[str]:
        properties, required = self.schema.get("properties"), self.schema.get("required", [])
        is_plain = (
            ASSERTIONS.intersection(self.schema) <= _PLAIN_ASSERTIONS
            and not self.schema.get("nullable")
            and self.schema.get("type") == "object"
            and isinstance(properties, dict)
            and isinstance(required, list)
            and all(isinstance(name, str) and name in properties for name in required)
            and not any(reference in self._source for reference in _INNER_REFERENCES)
        )
        return list(self.schema["properties"]) if is_plain else []

    def _field(self, name: str) -> Field:
        place = self._root.child("properties", name)
        parts = alternatives(place)
        kinds = {kind for part in parts for kind in type_names(part)}
        values = [value for part in parts for value in listed_values(part) or ()]
        values += [True, False] * ("boolean" in kinds) + [None] * ("null" in kinds)
        is_open = any(set(type_names(part)) - {"boolean", "null"} and not listed_values(part) for part in parts)
        by_text = {json.dumps(value): value for value in values}
        candidates: list[JsonValue] = [None] * (None in values) + [[] for kind in kinds if kind == "array"]
        return Field(
            empty=tuple(value for value in candidates if not self.field_fault(name, value))[:1],
            labels=()
            if is_open or is_quote(self._written_root.child("properties", name))
            else tuple(map(json.loads, by_text)),
            holds=_holds(self._written_root.child("properties", name)),
            lists_quotes=any(is_quote(items_of(part)) for part in parts)
            and not any("uniqueItems" in part.schema for part in parts),
            description=description_of(place),
        )


def _has_pattern(field: object) -> bool:
    return any("pattern" in part for pointer, part in subschemas(field) if "/properties/" not in pointer)


def _holds(place: Place) -> Literal["quote", "quotes"] | None:
    def kinds(of: Place) -> set[str]:
        return {kind for part in alternatives(of) for kind in type_names(part)} - {"null"}

    items = [items_of(part) for part in alternatives(place) if "array" in type_names(part)]
    if kinds(place) == {"array"} and all(kinds(item) == {"string"} and is_quote(item) for item in items):
        return "quotes"
    return "quote" if kinds(place) == {"string"} and is_quote(place) else None


def _check_here(spec: Spec, document: str) -> None:
    validation.check(spec, document, lambda grammar, text: False)
