"""What `extract` asks a model, and what it makes of the answer."""

from __future__ import annotations

import json
from collections.abc import Collection
from copy import copy
from functools import cached_property

from pydantic import BaseModel, JsonValue, PydanticUserError, ValidationError

from ferrule.admission.model_schema import schema_of_model
from ferrule.core.errors import Refusal, brief, first_line
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW, SCHEMA_VIEWS
from ferrule.core.types import Json
from ferrule.extraction.field_list import field_lines
from ferrule.extraction.outcome import Failure
from ferrule.extraction.schema import Check, Schema
from ferrule.values.parser import Parser

_INSTRUCTIONS = "Extract the data from the user's text, as JSON."
_MOST_TOKENS = 1024


class Task:
    def __init__(
        self,
        schema: object,
        instructions: str | None = None,
        show_schema: str = DEFAULT_SCHEMA_VIEW,
        locale: str | None = None,
        check: Check | None = None,
    ) -> None:
        if show_schema not in SCHEMA_VIEWS:
            raise Refusal("show_schema", f"should be one of {', '.join(SCHEMA_VIEWS)}, but is {brief(show_schema)}")
        self.model_class = schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None
        try:
            given = schema_of_model(self.model_class) if self.model_class else schema
        except PydanticUserError as error:
            raise Refusal("schema", f"has no JSON schema: {first_line(error)}") from None
        if not isinstance(given, dict):
            raise Refusal("schema", f"should be a Pydantic model or a JSON schema, but is {brief(schema)}")
        self.schema: Json = given
        self.instructions, self.show_schema = instructions, show_schema
        self.locale, self._parser, self._check = locale, Parser(locale), check
        self.quotes_dates = True
        self.system = self.system_with("")

    @cached_property
    def record(self) -> Schema:
        return Schema(self.schema, self._parser, self._check, self.quotes_dates)

    def with_written_dates(self) -> Task:
        """The model then writes a date without `x-parse` itself."""
        task = copy(self)
        task.quotes_dates = False
        vars(task).pop("record", None)
        return task

    def system_with(self, advice: str, names: Collection[str] = ()) -> str:
        """The advice follows the default instructions, and never the user's own. It shows only any fields named."""
        shown = self.schema
        if names and len(names) < len(self.record.fields):
            shown = shown | {"properties": {name: self.record.schema["properties"][name] for name in names}}
        return (self.instructions or _INSTRUCTIONS + advice) + _view(shown, self.show_schema)

    def parse(self, answer: str) -> BaseModel | JsonValue | Failure:
        """An instance, or plain data for a plain schema."""
        try:
            return self.model_class.model_validate_json(answer) if self.model_class else json.loads(answer)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or error.title
            return Failure(reason=f"{where} was rejected: {fault['msg']}", answer=answer)
        except Exception as error:  # a validator is the user's code, and one text must not cost the rest
            return Failure(reason=f"a validator raised {type(error).__name__}: {first_line(error)}", answer=answer)


def default_max_tokens(context: int) -> int:
    """Enough for a record, and little enough that an answer which rambles ends soon."""
    return min(_MOST_TOKENS, context // 2)


def _view(schema: Json, kind: str) -> str:
    if kind == "json":
        return f"\nFollow this schema:\n{json.dumps(schema, ensure_ascii=False, default=str)}"
    if kind == "none":
        return ""
    lines, about = field_lines(schema), schema.get("description")
    return (f"\n{about}" if isinstance(about, str) else "") + ("\nFields:\n" + "\n".join(lines) if lines else "")
