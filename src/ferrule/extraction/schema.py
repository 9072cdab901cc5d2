"""A schema as a record of fields, each of which can be left out of an answer and filled in afterwards."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import cast

from pydantic import JsonValue

from ferrule.admission.constraint_fields import as_source
from ferrule.constraints import validation
from ferrule.constraints.schema.logic import ASSERTIONS
from ferrule.constraints.schema.parts import conjuncts, is_quote, listed_values, quotes_in, type_names
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.constraints.schema.subschemas import subschemas
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import FerruleError, Refusal, first_line
from ferrule.core.quote import DATE, PARSE
from ferrule.core.types import Json
from ferrule.extraction.fields import Field, read_field
from ferrule.extraction.record import Path
from ferrule.values.errors import Unparsed
from ferrule.values.fields import ParsedFields
from ferrule.values.parser import Parser

# With any other keyword, one field's value may depend on another's.
_PLAIN_ASSERTIONS = {"type", "properties", "required", "additionalProperties"}
_INNER_REFERENCES = ('"$ref": "#"', '"$ref": "#/properties')

Check = Callable[[Spec, str], None]  # raises a `ConstraintError` for JSON that breaks the schema


class Schema:
    """`fields` is empty for a schema that is no plain record, and the model then writes every answer whole."""

    def __init__(
        self, schema: Json, parser: Parser | None = None, check: Check | None = None, quotes_dates: bool = True
    ) -> None:
        self._check = check or _check_here
        self.schema: Json = standard_schema(as_source("schema", schema))
        self._source = json.dumps(self.schema)
        try:
            self.parsing = ParsedFields(
                _with_quoted_dates(self.schema) if quotes_dates else self.schema, parser or Parser()
            )
            self.written = self.parsing.written_schema  # with quotes for its dates and amounts
            self._root, self._written_root = Place.root(self.schema), Place.root(self.written)
            # With nothing required, one field can be checked alone.
            self._any_fields = json.dumps(self.schema | {"required": []})
            self._any_written_fields = json.dumps(self.written | {"required": []})
            self.fields = {name: self._field(name) for name in self._plain_names()}
        except SchemaError as error:
            raise Refusal("schema", f"cannot be enforced: {error}") from None

    def asked(self, names: Collection[str], is_sparse: bool, has_unique_quotes: bool) -> Json:
        """What the model is held to. In a sparse answer, the fields that are empty are left out."""
        if not self.fields or not (is_sparse or has_unique_quotes or len(names) < len(self.fields)):
            return self.written
        fields = {name: field for name, field in self.fields.items() if name in names}
        needed = self.schema.get("required", [])
        required = [name for name in fields if name in needed and not (is_sparse and fields[name].empty)]
        properties = {
            name: self.written["properties"][name] | {"uniqueItems": True}
            if has_unique_quotes and fields[name].lists_quotes
            else self.written["properties"][name]
            for name in ([*required, *fields] if is_sparse else fields)
        }
        return self.written | {"properties": properties, "required": required}

    def sparse(self, data: JsonValue, names: Collection[str]) -> JsonValue:
        """The answer that stands for these fields of a record."""
        if not (self.fields and isinstance(data, dict)):
            return data
        required = self.asked(names, True, False)["required"]
        kept = [name for name in self.fields if name in data and name in names]
        optional = [name for name in kept if name not in required and (data[name],) != self.fields[name].empty]
        return {name: data[name] for name in (*required, *optional)}

    def whole(self, data: Mapping[str, JsonValue], names: Collection[str]) -> dict[str, JsonValue]:
        """With those of these fields that were left out, in the schema's order."""
        values = {name: empty for name in names for empty in self.fields[name].new_empty()} | dict(data)
        return {name: values[name] for name in self.fields if name in values} | values

    def quotes(self, data: JsonValue) -> Iterator[tuple[Path, str]]:
        """Those in a record as the model writes it, or in some of its fields."""
        return quotes_in(data, [self._written_root])

    def parsed_fields(self, written: Json, text: str) -> Json:
        """With values for its dates and amounts. A field whose quote cannot be read is left out."""
        data: Json = {}
        for name, value in written.items():
            with suppress(Unparsed):
                data |= cast(Json, self.parsing.parsed({name: value}, text).data)
        return data

    def fault(self, data: JsonValue, text: str | None, unknown: Collection[str] = ()) -> str | None:
        """Without a text, quotes are not checked. The `unknown` fields may be missing."""
        if not unknown:
            return self._fault(self._source, data, text)
        required = [name for name in self.schema.get("required", ()) if name not in unknown]
        return self._fault(json.dumps(self.schema | {"required": required}), data, text)

    def field_fault(self, name: str, value: JsonValue) -> str | None:
        return self._fault(self._any_fields, {name: value}, None)

    def can_write(self, name: str, value: JsonValue) -> bool:
        """Whether the model could give a field this value, if its quotes are in the text."""
        return not self._fault(self._any_written_fields, {name: value}, None)

    @property
    def columns(self) -> list[str]:
        properties = self.schema.get("properties")
        return list(properties) if isinstance(properties, dict) else []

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
        places = self._root.child("properties", name), self._written_root.child("properties", name)
        is_required = name in self.schema.get("required", ())
        return read_field(name, *places, is_required, lambda value: not self.field_fault(name, value))


def _with_quoted_dates(schema: Json) -> Json:
    """A model that writes a date itself makes up what the text lacks."""
    marked, root, originals = deepcopy(schema), Place.root(schema), dict(subschemas(schema))
    for pointer, part in subschemas(marked):
        if part.get("format") == DATE:
            place = Place(originals[pointer], pointer, root.version, root.resolver, root.pointers)
            is_plain = not any(listed_values(each) or PARSE in each.schema for each in conjuncts(place))
            if is_plain and not is_quote(place) and {*type_names(place)} - {"null"} == {"string"}:
                part[PARSE] = DATE
    return marked


def _check_here(spec: Spec, document: str) -> None:
    validation.check(spec, document, lambda grammar, text: False)
