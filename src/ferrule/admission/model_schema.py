"""A Pydantic model's JSON schema, with the rules that Pydantic's own leaves out and that an answer would break."""

from __future__ import annotations

import inspect

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ferrule.core.types import Json

_LOCAL_DATE_TIME = r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2}(\.\d{1,6})?$"
_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"  # some versions write this, and others leave the string free
ADDED_PATTERNS = (_LOCAL_DATE_TIME, _DECIMAL)


class _Generator(GenerateJsonSchema):
    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        plain = super().datetime_schema(schema)
        return plain | {"pattern": _LOCAL_DATE_TIME} if schema.get("tz_constraint") == "naive" else plain

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        plain = super().decimal_schema(schema)
        for branch in plain.get("anyOf", ()):
            if branch.get("type") == "string":
                branch.setdefault("pattern", _DECIMAL)
        return plain


def schema_of_model(model: type[BaseModel]) -> Json:
    own, usual = (inspect.getattr_static(each, "model_json_schema") for each in (model, BaseModel))
    return model.model_json_schema(schema_generator=_Generator) if own is usual else model.model_json_schema()
