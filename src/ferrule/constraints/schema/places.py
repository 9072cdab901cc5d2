"""Subschemas in their context: where they are, which JSON Schema version they use, and what their references mean."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from ferrule.constraints.pointers import pointer_step
from ferrule.core.errors import brief

Version = type[jsonschema.protocols.Validator]
_BEFORE_2019 = (jsonschema.Draft4Validator, jsonschema.Draft6Validator, jsonschema.Draft7Validator)


class SchemaError(ValueError):
    pass


def walk(value: object, pointer: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object in a JSON value, with its pointer."""
    if isinstance(value, dict):
        yield pointer, value
    for key, member in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from walk(member, pointer + pointer_step(key))


def version_of(schema: object) -> Version:
    """The version that `$schema` names; without it, the newest in which the schema makes sense."""
    objects = [each for _, each in walk(schema)]
    guess: Any = jsonschema.Draft202012Validator
    if any(isinstance(each.get(name), bool) for each in objects for name in ("exclusiveMinimum", "exclusiveMaximum")):
        guess = jsonschema.Draft4Validator
    elif any(isinstance(each.get("items"), list) and each.get("type") == "array" for each in objects):
        guess = jsonschema.Draft7Validator
    return _declared(schema, guess)


def reads_nullable(root: object) -> bool:
    """OpenAPI's `nullable` counts unless the schema says that it is JSON Schema, whose validators refuse the null."""
    return isinstance(root, dict) and "$schema" not in root


def _declared(schema: object, default: Version) -> Version:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema"), str):
        return default
    version: Version = jsonschema.validators.validator_for(schema, default)
    if version is jsonschema.Draft3Validator:
        raise SchemaError("$schema names draft 3; use draft 4 or later")
    return version


@dataclass(frozen=True, eq=False)
class Place:
    schema: Any
    pointer: str
    version: Version
    resolver: Any
    pointers: dict[int, str]  # of every object in the document, by identity

    @classmethod
    def root(cls, schema: object) -> Place:
        version, pointers = version_of(schema), {id(each): pointer for pointer, each in walk(schema)}
        try:
            # An empty registry: nothing is ever fetched.
            resolver = referencing.Registry[Any]().resolver_with_root(_resource(schema, version))
        except (AttributeError, TypeError, ValueError):
            raise SchemaError("$id should be a URI") from None
        return cls(schema, "", version, resolver, pointers)._checked()

    @property
    def ignores_ref_siblings(self) -> bool:
        return self.version in _BEFORE_2019

    def enforces(self, keyword: str) -> bool:
        """Whether a validator of this version looks at the keyword."""
        if keyword in ("minContains", "maxContains"):
            return not self.ignores_ref_siblings
        return keyword in self.version.VALIDATORS

    def error(self, keyword: str, what: str) -> SchemaError:
        return SchemaError(f"{keyword} at #{self.pointer[-200:]} {what}")

    def get(self, keyword: str, *kinds: type) -> Any:
        value = self.schema[keyword]
        if type(value) not in kinds or (isinstance(value, float) and not math.isfinite(value)):
            raise self.error(keyword, f"cannot be {brief(value)}")
        return value

    def count(self, keyword: str) -> int:
        value = self.get(keyword, int, float)
        if value < 0 or value != int(value):
            raise self.error(keyword, f"should be a whole number of at least 0, but is {value}")
        return int(value)

    def names(self, keyword: str, value: object) -> tuple[str, ...]:
        if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
            raise self.error(keyword, f"should list names, but has {brief(value)}")
        return tuple(value)

    def child(self, *path: str | int) -> Place:
        schema = self.schema
        for key in path:
            schema = schema[key]
        pointer = self.pointer + "".join(map(pointer_step, path))
        place = Place(schema, pointer, _declared(schema, self.version), self.resolver, self.pointers)._checked()
        try:
            resolver = self.resolver.in_subresource(_resource(schema, self.version))
        except (AttributeError, TypeError, ValueError):
            raise place.error("$id", "should be a URI") from None
        return Place(schema, pointer, place.version, resolver, self.pointers)

    def children(self, keyword: str) -> list[Place]:
        return [self.child(keyword, index) for index in range(len(self.get(keyword, list)))]

    def made_up(self, schema: object) -> Place:
        """A schema of our own making, which stands for part of this one."""
        return Place(schema, self.pointer, jsonschema.Draft202012Validator, self.resolver, self.pointers)

    def follow(self, keyword: str) -> Place:
        reference = self.get(keyword, str)
        try:
            target = self.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
            why = "points at nothing" if reference.startswith("#") else "is remote, and nothing is fetched"
            raise self.error(keyword, f"is {brief(reference, 200)}, which {why}") from None
        pointer = self.pointers.get(id(target.contents), self.pointer)
        version = _declared(target.contents, self.version)
        return Place(target.contents, pointer, version, target.resolver, self.pointers)._checked()

    def _checked(self) -> Place:
        if not isinstance(self.schema, dict | bool):
            raise self.error("the schema", f"should be an object or a boolean, but is {brief(self.schema)}")
        return self


def _resource(schema: object, version: Version) -> referencing.Resource[Any]:
    meta: Any = version.META_SCHEMA
    specification = referencing.jsonschema.specification_with(meta["$schema"])
    return specification.create_resource({} if isinstance(schema, bool) else schema)
