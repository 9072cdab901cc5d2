"""Follows `x-parse` in any request: the model writes quotes, and the caller gets the values that they stand for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from ferrule.constraints.schema.places import SchemaError
from ferrule.constraints.spec import Spec
from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.values.errors import Unparsed
from ferrule.values.fields import ParsedFields
from ferrule.values.parser import Parser

CONTENT = ""  # stands where a tool's name would


class ParsedAnswers:
    """Of the content's schema and the tools', it holds those that have such fields."""

    def __init__(self, param: str, schemas: Mapping[str, object], locale: str | None) -> None:
        parser = Parser(locale)
        self._param, self._fields, self.declared = param, dict[str, ParsedFields](), dict[str, Json]()
        for name, schema in schemas.items():
            try:
                if isinstance(schema, dict) and (fields := ParsedFields(schema, parser)):
                    self._fields[name], self.declared[name] = fields, schema
            except (SchemaError, RecursionError) as error:
                if name == CONTENT or len(schemas) == 1:  # otherwise the compiler lists it as an odd tool
                    raise Refusal(param, f"cannot be enforced: {error}") from None

    def written_tools(self, schemas: Mapping[str, Json]) -> dict[str, Json]:
        return {
            name: self._fields[name].written_schema if name in self._fields else each for name, each in schemas.items()
        }

    def written_content(self, content: Spec | None) -> Spec | None:
        if content is None or CONTENT not in self._fields:
            return content
        return replace(content, source=json.dumps(self._fields[CONTENT].written_schema))

    def with_values(self, name: str, written: str, text: str) -> tuple[str, list[Json]]:
        """The document, and a warning for each field that is left empty."""
        try:
            parsed = self._fields[name].parsed(json.loads(written), text)
        except Unparsed as error:
            raise Refusal(self._param, f"has a field that cannot be read: {error}") from None
        warnings = [{"pointer": f"{name}#", "message": each} for each in parsed.warnings]
        return json.dumps(parsed.data, ensure_ascii=False), warnings
