"""From Anthropic's turns of content blocks to chat messages."""

from __future__ import annotations

import itertools
from typing import Any

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json


def chat_messages(system: object, turns: object) -> list[Any]:
    if not isinstance(turns, list) or not turns:
        raise Refusal("messages", f"should be a list of at least one message, but is {brief(turns)}")
    messages = [{"role": "system", "content": _system_parts(system)}] if system else []
    for role, run in itertools.groupby(map(_read_turn, turns), key=lambda turn: turn[0]):  # a run is one turn
        blocks = [block for _, some in run for block in some]
        messages += [_assistant_message(blocks)] if role == "assistant" else _other_messages(role, blocks)
    return messages


def _read_turn(turn: object) -> tuple[str, list[Any]]:
    match turn:
        case {"role": "user" | "assistant" | "system" as role, "content": content, **rest}:
            if extra := [name for name, value in rest.items() if value is not None]:
                raise Refusal("messages", f"has a message with a key that is not supported: {brief(extra[0])}")
            return role, _blocks("messages", content)
    raise Refusal("messages", f"needs a role of user, assistant or system, and content, in each, but has {brief(turn)}")


def _blocks(param: str, content: object) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise Refusal(param, f"needs content as text or a list of blocks, but has {brief(content)}")
    return content


def _system_parts(system: object) -> list[Json]:
    parts = _parts("system", system)
    if any(part["type"] != "text" for part in parts):
        raise Refusal("system", "can hold only text")
    return parts


def _assistant_message(blocks: list[Any]) -> Json:
    parts, calls, thought = [], [], ""
    for block in blocks:
        match block:
            case {"type": "tool_use", "id": str(call_id), "name": str(name), "input": dict(arguments)}:
                calls.append({"id": call_id, "function": {"name": name, "arguments": arguments}})
            case {"type": "thinking", "thinking": str(text)}:
                thought += text
            case {"type": "redacted_thinking"}:
                pass  # another model's, and encrypted, so no template could show it
            case _:
                parts += _parts_of("messages", block)
    return {"role": "assistant", "content": parts, "tool_calls": calls, "reasoning": thought or None}


def _other_messages(role: str, blocks: list[Any]) -> list[Json]:
    """Each result is a message of its own, and they must follow their calls directly."""
    results, parts = [], []
    for block in blocks:
        match block:
            case {"type": "tool_result", "tool_use_id": str(call_id)} if role == "user":
                content = _parts("messages", block.get("content") or "")
                failure = [{"type": "text", "text": "The call failed."}] if block.get("is_error") else []
                results.append({"role": "tool", "tool_call_id": call_id, "content": failure + content})
            case _:
                parts += _parts_of("messages", block)
    return results if results and not parts else [*results, {"role": role, "content": parts}]


def _parts(param: str, content: object) -> list[Json]:
    return [part for block in _blocks(param, content) for part in _parts_of(param, block)]


def _headed(headings: list[object], parts: list[Json]) -> list[Json]:
    """Admission puts a line break between parts, so this leaves an empty line after each heading."""
    return [{"type": "text", "text": f"{heading}\n"} for heading in headings if heading] + parts


def _parts_of(param: str, block: object) -> list[Json]:
    match block:
        case {"type": "text", "text": str(text)}:
            return [{"type": "text", "text": text}]
        case {"type": "image", "transformations": dict(wishes)} if wishes:
            raise Refusal(param, "has an image with transformations, which are not supported")
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return [{"type": "image_url", "image_url": {"url": f"data:;base64,{data}"}}]
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return [{"type": "image_url", "image_url": {"url": url}}]
        case {"type": "document" | "search_result" as kind, "citations": {"enabled": True}}:
            raise Refusal(param, f"has a {kind} with citations, which are not supported; x-quote gives exact spans")
        case {"type": "document", "source": {"type": "text", "data": str(text)}, **rest}:
            return _headed([rest.get("title"), rest.get("context")], [{"type": "text", "text": text}])
        case {"type": "document", "source": {"type": "content", "content": content}, **rest}:
            return _headed([rest.get("title"), rest.get("context")], _parts(param, content))
        case {"type": "search_result", "source": str(source), "title": str(title), "content": content}:
            return _headed([title, source], _parts(param, content))
        case {"type": "image" | "document" as kind, "source": {"type": source}}:
            usable = "base64 or url" if kind == "image" else "text or content"
            raise Refusal(param, f"has a block of type {kind} whose source is {brief(source)}; give a whole {usable}")
    raise Refusal(param, f"has a block that is incomplete, misplaced or not supported: {brief(block)}")
