"""Checks chat messages, and brings them to the one form that templates read."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, Literal, Required

from typing_extensions import TypedDict

from ferrule.admission.custom_tools import custom_of
from ferrule.admission.media.items import Item
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.model.parser import CUSTOM_INPUT
from ferrule.model.template import IMAGE_MARK

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
# Claude Code opens its system message with a header for Anthropic's servers, which differs in each request.
_HEADER_LINES = re.compile(r"\A(\s*x-(anthropic-[\w-]+|[\w-]+-header):.*\n*)+", re.IGNORECASE)
_VERBOSITY = {"low": "Answer as briefly as you can.", "high": "Answer at length, and explain the details."}


class ImageUrl(TypedDict):
    url: str


class Part(TypedDict, total=False):
    type: Required[Literal["text", "image_url"]]
    text: str
    image_url: ImageUrl
    uuid: str


class Message(TypedDict, total=False):
    """The usual form. `read_messages` checks it, and takes the other forms that clients send."""

    role: Required[Literal["system", "developer", "user", "assistant", "tool"]]
    content: str | list[Part]
    tool_calls: list[Json]
    tool_call_id: str


def read_messages(messages: object, images: list[Item] | None = None) -> list[Json]:
    """Adds their images to `images`, which is None for a model that reads only text."""
    if not isinstance(messages, list | tuple) or not messages:
        raise Refusal("messages", f"should be a list of at least one message, but is {brief(messages)}")
    return [_read_message(message, f"message {index}", images) for index, message in enumerate(messages)]


def user_texts(messages: object, only_last: bool) -> list[str]:
    contents = [message["content"] for message in read_messages(messages, []) if message["role"] == "user"]
    return [text for content in (contents[-1:] if only_last else contents) for text in content.split(IMAGE_MARK)]


def without_header_lines(messages: list[Json]) -> list[Json]:
    """They mean nothing to a model, and no prefix after them could be cached."""
    first, *rest = messages
    if first["role"] != "system" or not (headers := _HEADER_LINES.match(first["content"])):
        return messages
    content = first["content"][headers.end() :]
    return [first | {"content": content}, *rest] if content or not rest else rest


def with_verbosity(messages: list[Json], verbosity: str) -> list[Json]:
    """No open model has such a dial, so it is told in words."""
    if verbosity not in _VERBOSITY:
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": _VERBOSITY[verbosity]}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{_VERBOSITY[verbosity]}"}, *messages[1:]]


def _read_message(message: object, where: str, images: list[Item] | None) -> Json:
    if not isinstance(message, dict):
        raise Refusal("messages", f"{where} should be an object, but is {brief(message)}")
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise Refusal("messages", f"{where} has the role {brief(role)}; use one of {', '.join(_ROLES)}")
    for name in ("audio", "function_call"):
        if message.get(name):
            raise Refusal("messages", f"{where} has {name}, which is not supported")
    content = message.get("content")
    if content is None and role == "assistant":
        content = message.get("refusal") or ""
    elif role == "tool" and not isinstance(content, str | list):
        content = _as_result(content, where)
    given = {name: value for name, value in message.items() if value is not None and name != "tool_calls"}
    if calls := message.get("tool_calls"):
        given["tool_calls"] = [_read_call(call, where) for call in (calls if isinstance(calls, list) else [None])]
    return given | {"role": _ROLES[role], "content": _read_content(content, where, images)}


def _as_result(value: object, where: str) -> str:
    """Frameworks pass on what a function returned, which may be nothing."""
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise Refusal("messages", f"{where} has a result that is not JSON: {brief(value)}") from None


def _read_call(call: object, where: str) -> Json:
    if isinstance(call, dict) and (custom := custom_of(call)):
        call = call | {"function": {"name": custom.get("name"), "arguments": {CUSTOM_INPUT: custom.get("input", "")}}}
    match call:
        case {"function": {"name": str(name), **function}, **rest}:
            arguments: Any = function.get("arguments") or {}
            with suppress(
                ValueError, TypeError, RecursionError
            ):  # templates expect an object; a broken text is shown as it is
                arguments = json.loads(arguments)
            return {
                "id": str(rest.get("id") or ""),
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
    raise Refusal("messages", f"in {where}, tool_calls should be a list of calls that each name a function")


def _read_content(content: object, where: str, images: list[Item] | None) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise Refusal("messages", f"{where} needs content, as text or a list of parts, but has {brief(content)}")
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if images is not None and kind in ("image_url", "input_image", "image_pil"):
            images.append(_read_image(part, where))
            texts.append(IMAGE_MARK)
            continue
        if kind not in ("text", "input_text", "output_text", "refusal"):
            reads = "text" if images is None else "text and images"
            raise Refusal("messages", f"{where} has a part of type {brief(kind)}, but this model reads only {reads}")
        text = part.get("refusal" if kind == "refusal" else "text")
        if not isinstance(text, str):
            raise Refusal("messages", f"{where} has a text part without text")
        texts.append(text if not texts or texts[-1] == IMAGE_MARK else f"\n{text}")
    return "".join(texts)


def _read_image(part: Json, where: str) -> Item:
    image = part.get("image_pil", part.get("image_url"))
    details = image if isinstance(image, dict) else part
    if part.get("file_id") or details.get("detail") not in (None, "auto", "high"):
        raise Refusal("messages", f"{where} has an image with a file_id or a low detail, which are not supported")
    return Item((image.get("url") or None) if isinstance(image, dict) else image, part.get("uuid"))
