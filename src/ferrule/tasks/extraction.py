"""What `extract` asks a model, and what it makes of the answer."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, JsonValue, PydanticUserError, ValidationError

from ferrule.admission.chat import Message
from ferrule.core.errors import Refusal, brief, first_line
from ferrule.core.quote import KEYWORD
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW, SCHEMA_VIEWS
from ferrule.core.types import Json

_INSTRUCTIONS = "Extract the data from the user's text, as JSON."
_MOST_TOKENS = 1024
_DEEPEST = 6


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Stands in the results for a text that gave no whole, valid answer. It is false."""

    reason: str
    answer: str | None = None  # as the model wrote it, if a validator rejected it

    def __bool__(self) -> bool:
        return False


class Task:
    def __init__(self, schema: object, instructions: str | None = None, show_schema: str = DEFAULT_SCHEMA_VIEW) -> None:
        if show_schema not in SCHEMA_VIEWS:
            raise Refusal("show_schema", f"should be one of {', '.join(SCHEMA_VIEWS)}, but is {brief(show_schema)}")
        self._model = schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None
        try:
            given = self._model.model_json_schema() if self._model else schema
        except PydanticUserError as error:
            raise Refusal("schema", f"has no JSON schema: {first_line(error)}") from None
        if not isinstance(given, dict):
            raise Refusal("schema", f"should be a Pydantic model or a JSON schema, but is {brief(schema)}")
        self.schema: Json = given
        self.system = (instructions or _INSTRUCTIONS) + _view(given, show_schema)

    def messages(self, text: str) -> list[Message]:
        return [{"role": "system", "content": self.system}, {"role": "user", "content": text}]

    def plain_prompt(self, text: str) -> str:
        """For a model without a chat template."""
        return f"{self.system}\n\nText: {text}\nJSON: "

    def parse(self, answer: str) -> BaseModel | JsonValue | Failure:
        """An instance, or plain data for a plain schema."""
        try:
            return self._model.model_validate_json(answer) if self._model else json.loads(answer)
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
    lines, about = list(_fields(schema, schema, 0)), schema.get("description")
    return (f"\n{about}" if isinstance(about, str) else "") + ("\nFields:\n" + "\n".join(lines) if lines else "")


def _fields(part: object, root: Json, depth: int, within: tuple[int, ...] = ()) -> Iterator[str]:
    for each in _alternatives(part, root):
        if id(each) in within or len(within) == _DEEPEST:
            continue
        properties = each.get("properties")
        for name, own in properties.items() if isinstance(properties, dict) else ():
            about = next((one["description"] for one in _alternatives(own, root) if one.get("description")), None)
            yield f"{'  ' * depth}- {name} ({_kind(own, root)})" + (
                f": {' '.join(str(about).split())}" if about else ""
            )
            yield from _fields(own, root, depth + 1, (*within, id(each)))
        yield from _fields(each.get("items"), root, depth, (*within, id(each)))


def _kind(part: object, root: Json, depth: int = 0) -> str:
    kinds: list[str] = []
    for each in _alternatives(part, root):
        values = [each["const"]] if "const" in each else each.get("enum")
        if isinstance(values, list):
            kinds += [json.dumps(value, ensure_ascii=False, default=str) for value in values]
            continue
        for name in each["type"] if isinstance(each.get("type"), list) else [each.get("type")]:
            if name == "array" and depth < _DEEPEST:
                kinds.append(f"list of {_kind(each.get('items'), root, depth + 1)}")
            elif name == "string":
                kinds.append("exact quote" if each.get(KEYWORD) else str(each.get("format", "text")))
            elif name:
                kinds.append("null if the text does not say" if name == "null" else str(name))
    return " or ".join(dict.fromkeys(kinds)) or "any value"


def _alternatives(part: object, root: Json) -> list[Json]:
    """The part itself, and all that it refers to or branches into."""
    found: list[Json] = [part] if isinstance(part, dict) else []
    for each in found:
        target: Any = root if str(each.get("$ref")).startswith("#") else None
        for step in str(each.get("$ref")).split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        branches = [
            one for name in ("anyOf", "oneOf", "allOf") if isinstance(each.get(name), list) for one in each[name]
        ]
        found += [one for one in (target, *branches) if isinstance(one, dict) and not any(one is old for old in found)]
    return found
