"""OpenAI's custom tools take free text. To the model, each is a function with that text as its one argument."""

from __future__ import annotations

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.model.parser import CUSTOM_INPUT


def custom_of(item: object) -> Json | None:
    """Of a tool, a choice or a call. The chat route nests it under `custom`, and the Responses route does not."""
    if not isinstance(item, dict) or item.get("type") != "custom":
        return None
    custom = item.get("custom", item)
    return custom if isinstance(custom, dict) else None


def as_function(custom: Json, index: int) -> Json:
    text: Json = {"type": "string"}
    match custom.get("format"):
        case None | {"type": "text"}:
            pass
        case {"type": "grammar", **flat}:
            text["pattern"] = _pattern(flat.get("grammar", flat), index)
        case other:
            raise Refusal("tools", f"tool {index} needs a format of text or grammar, but has {brief(other)}")
    parameters = {"type": "object", "properties": {CUSTOM_INPUT: text}, "required": [CUSTOM_INPUT]}
    labels = {key: custom[key] for key in ("name", "description") if custom.get(key) is not None}
    return {"type": "function", "function": labels | {"parameters": parameters}}


def _pattern(grammar: object, index: int) -> str:
    match grammar:
        case {"syntax": "regex", "definition": str(pattern)}:
            return f"^(?:{pattern})$"
        case {"syntax": "lark"}:
            raise Refusal("tools", f"tool {index} has a Lark grammar, which cannot be enforced in a call; use a regex")
    raise Refusal("tools", f"tool {index} needs a grammar with a syntax and a definition, but has {brief(grammar)}")
