"""What questions are asked about."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ferrule.admission.chat import read_messages
from ferrule.admission.media.items import Item
from ferrule.core.errors import Refusal, in_callers_words
from ferrule.core.types import Json
from ferrule.model.template import IMAGE_MARK
from ferrule.tasks.decisions.questions import as_text

_ROLES = ("system", "developer", "user", "assistant", "tool")


class State(NamedTuple):
    text: str
    images: tuple[Item, ...] = ()


def read_state(param: str, given: object, images: Sequence[object] = (), is_chat: bool = False) -> State:
    """From text, JSON or a chat's messages. An image is a URL, or from Python a picture."""
    found = [Item(image) for image in images]
    if is_chat or _is_chat(given):
        with in_callers_words({"messages": param}):
            text = _transcript(read_messages(given, found))
    else:
        text = as_text(param, given)
    if not text.strip() and not found:
        raise Refusal(param, "is empty")
    return State(text, tuple(map(_named, found)))


def _named(image: Item) -> Item:
    """Every question's prompt holds the image, and under a uuid it is fetched and decoded once."""
    if image.uuid is None and isinstance(image.data, str) and image.data.startswith("data:"):
        return image._replace(uuid=hashlib.sha256(image.data.encode(errors="replace")).hexdigest())
    return image._replace(uuid=image.uuid or secrets.token_hex())


def _is_chat(given: Any) -> bool:
    def is_message(item: object) -> bool:
        return isinstance(item, Mapping) and item.get("role") in _ROLES and ("content" in item or "tool_calls" in item)

    return isinstance(given, list | tuple) and bool(given) and all(map(is_message, given))


def _transcript(messages: list[Json]) -> str:
    """The messages are what is asked about, so none of them may pass for the asker's own."""
    lines = []
    for message in messages:
        calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", ())]
        content = " ".join(filter(None, [message["content"].replace(IMAGE_MARK, ""), *calls]))
        lines.append(content if len(messages) == 1 and message["role"] == "user" else f"{message['role']}: {content}")
    return "\n".join(lines)
