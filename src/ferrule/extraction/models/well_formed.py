"""Whether answers can be checked against a schema at all, for a server that does not say so itself."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import jsonschema
import referencing.exceptions
import referencing.jsonschema
import regex

from ferrule.constraints import validation
from ferrule.constraints.pointers import pointer_step
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json

_ANNOTATIONS = ("title", "description", "examples", "deprecated", "readOnly", "writeOnly", "$comment", "$id")


def check_well_formed(schema: Json) -> None:
    try:
        root = Place.root(schema)
    except SchemaError as error:
        raise Refusal("schema", str(error)) from None
    meta: Any = root.version.META_SCHEMA
    version: Any = root.version
    for broken in version(meta).iter_errors(schema):
        fault = jsonschema.exceptions.best_match([broken])
        if not fault.absolute_path or fault.absolute_path[-1] not in _ANNOTATIONS:
            raise Refusal("schema", f"#{''.join(map(pointer_step, fault.absolute_path))} is wrong: {fault.message}")
    specification = referencing.jsonschema.specification_with(meta["$schema"])
    _check_parts(specification.create_resource(schema), root.resolver)


def _check_parts(part: referencing.Resource[Any], resolver: Any) -> None:
    """What the metaschema leaves unchecked: references and patterns."""
    if not isinstance(schema := part.contents, dict):
        return
    try:
        resolver.lookup(schema.get("$ref", "#"))
    except (referencing.exceptions.Unresolvable, ValueError):
        raise Refusal("schema", f"$ref is {brief(schema.get('$ref'), 200)}, which points at nothing in it") from None
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        try:
            with suppress(ConstraintError):
                validation.check(Spec("json", json.dumps({"pattern": pattern})), '""', lambda grammar, text: False)
        except regex.error as error:
            raise Refusal("schema", f"the pattern {brief(pattern)} is wrong: {error}") from None
    for child in part.subresources():
        _check_parts(child, resolver.in_subresource(child) if isinstance(child.contents, dict) else resolver)
