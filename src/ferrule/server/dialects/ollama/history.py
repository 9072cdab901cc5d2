"""From Ollama's messages and tools to a chat's."""

from __future__ import annotations

from typing import Any

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.body import without_nulls


def image_urls(param: str, images: object) -> list[str]:
    if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
        raise Refusal(param, f"needs images as a list of base64 texts, but has {brief(images)}")
    return [f"data:;base64,{image}" for image in images]


def with_images(param: str, text: object, images: object) -> object:
    if not images:
        return text
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in image_urls(param, images)]
    return [*parts, {"type": "text", "text": text}]


def chat_messages(given: object) -> Any:
    """What has the wrong shape is passed on, for admission to name."""
    if not isinstance(given, list):
        return given
    messages: list[object] = []
    unanswered: list[Json] = []
    for index, message in enumerate(given):
        if isinstance(message, dict):
            message = without_nulls(message)
            # The Python client leaves out a content that is empty.
            message["content"] = with_images("messages", message.get("content", ""), message.pop("images", None))
            if isinstance(calls := message.get("tool_calls"), list):
                message["tool_calls"] = [_with_id(call, f"call_{index}_{place}") for place, call in enumerate(calls)]
                unanswered = [call for call in message["tool_calls"] if _name_of(call)]
            elif message.get("role") == "tool":
                message = _answering(message, unanswered)
        messages.append(message)
    return messages


def _with_id(call: object, made_up: str) -> object:
    return call | {"id": call.get("id") or made_up} if isinstance(call, dict) else call


def _name_of(call: object) -> object:
    function = call.get("function") if isinstance(call, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def _answering(result: Json, unanswered: list[Json]) -> Json:
    """Templates pair a result with its call by id. Ollama's clients give the tool's name, or only the order."""
    name, call_id = result.pop("tool_name", None) or result.get("name"), result.get("tool_call_id")
    for call in unanswered:
        if call["id"] == call_id if call_id else name in (None, _name_of(call)):
            unanswered.remove(call)
            return result | {"tool_call_id": call["id"], "name": _name_of(call)}
    return result | without_nulls({"name": name})


def chat_tools(tools: object) -> object:
    return [_with_standard_schema(tool) for tool in tools] if isinstance(tools, list) else tools


def _with_standard_schema(tool: object) -> object:
    match tool:
        case {"function": {"parameters": dict(schema), **function}, **rest}:
            schema = without_nulls(schema)
            if isinstance(properties := schema.get("properties"), dict):
                schema["properties"] = {name: _with_listed_types(each) for name, each in properties.items()}
            return rest | {"function": function | {"parameters": schema}}
    return tool


def _with_listed_types(schema: object) -> object:
    """The Python client writes the type of `int | str` as "integer, string"."""
    match schema:
        case {"type": str(types), **rest} if ", " in types:
            return {"type": types.split(", ")} | rest
    return schema
