"""Rewrites a chat so that nothing in it is lost on a template that lacks tools, system messages or the like."""

from __future__ import annotations

import hashlib
import json

from ferrule.core.types import Json
from ferrule.model.formats.thoughts import ThoughtFormat
from ferrule.model.formats.tools import ToolFormat
from ferrule.model.formats.traits import Traits

_THOUGHT_KEYS = ("reasoning", "reasoning_content", "thinking")  # clients and templates each use one of these
# Mistral's templates want the turns beside calls and results to alternate, and none of them to be empty.
_ACKNOWLEDGING: Json = {"role": "assistant", "content": "Noted."}
_PROMPTING: Json = {"role": "user", "content": "Go on."}


def fit_messages(messages: list[Json], tools: list[Json], traits: Traits) -> list[Json]:
    form = traits.tool_format
    if not traits.shows_calls:
        messages = [_with_written_calls(message, form) for message in messages]
    else:
        messages = _with_calls_shown(messages, traits)
    if not traits.shows_results:
        messages = _results_as_user_messages(messages)
    if traits.thought_format:
        messages = _with_thoughts(messages, traits.thought_format)
    messages = _with_system_merged(messages, traits)
    if not traits.shows_repeated_role:
        messages = _with_turns_merged(messages)
    if tools and not traits.shows_tools:
        messages = _with_tools(messages, tools, form)
    questions = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not traits.shows_system:
        return _without_system(messages, 1 if 1 in questions else None)
    if traits.ties_system_to_question and questions and messages[-1]["role"] != "user":
        return _without_system(messages, questions[-1])
    return messages


def _with_calls_shown(messages: list[Json], traits: Traits) -> list[Json]:
    if traits.tool_format.short_ids:
        messages = [_with_short_ids(message) for message in messages]
    if not traits.shows_parallel_calls:
        messages = _one_call_a_message(messages)
    shown: list[Json] = []
    for message in messages:
        if not traits.shows_text_beside_call and message.get("tool_calls") and message["content"].strip():
            shown.append({"role": "assistant", "content": message["content"]})
            if not traits.shows_text_before_call:
                shown.append(_PROMPTING)
            message = message | {"content": ""}
        follows_result = traits.shows_results and bool(shown) and shown[-1]["role"] == "tool"
        if follows_result and message["role"] == "user" and not traits.shows_question_after_result:
            shown.append(_ACKNOWLEDGING)
        shown.append(message)
    return shown


def _one_call_a_message(messages: list[Json]) -> list[Json]:
    """Each further call goes before its own result. One without a result comes after the others."""
    split: list[Json] = []
    waiting: list[Json] = []
    for message in messages:
        is_result = message["role"] == "tool"
        due = [call for call in waiting if not is_result or call["id"] == message.get("tool_call_id")]
        split += [{"role": "assistant", "content": "", "tool_calls": [call]} for call in due]
        waiting = [call for call in waiting if call not in due]
        if calls := message.get("tool_calls"):
            message, waiting = message | {"tool_calls": calls[:1]}, calls[1:]
        split.append(message)
    return split + [{"role": "assistant", "content": "", "tool_calls": [call]} for call in waiting]


def _with_turns_merged(messages: list[Json]) -> list[Json]:
    merged: list[Json] = []
    for message in messages:
        is_repeated = bool(merged) and merged[-1]["role"] == message["role"] and not merged[-1].get("tool_calls")
        if is_repeated and message["role"] in ("user", "assistant"):
            earlier = merged.pop()
            message = (
                earlier | message | {"content": "\n\n".join(filter(None, [earlier["content"], message["content"]]))}
            )
        merged.append(message)
    return merged


def _with_written_calls(message: Json, form: ToolFormat) -> Json:
    if not (calls := message.get("tool_calls")):
        return message
    written = form.write([(call["function"]["name"], call["function"]["arguments"]) for call in calls])
    rest = {name: value for name, value in message.items() if name != "tool_calls"}
    return rest | {"content": f"{message['content'].rstrip()}\n{written}".lstrip()}


def _with_short_ids(message: Json) -> Json:
    def short(call_id: object) -> str:
        text = str(call_id)
        return (
            text if len(text) == 9 and text.isalnum() else hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
        )

    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]}
    return message | {"tool_call_id": short(message.get("tool_call_id"))} if message["role"] == "tool" else message


def _results_as_user_messages(messages: list[Json]) -> list[Json]:
    """Many templates insist that roles alternate, so a result is joined with its neighbours."""
    plain: list[Json] = []
    follows_result = False
    for message in messages:
        is_result = message["role"] == "tool"
        if is_result:
            message = {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        if (is_result or follows_result) and plain and plain[-1]["role"] == message["role"]:
            message = message | {"content": f"{plain.pop()['content']}\n{message['content']}"}
        plain.append(message)
        follows_result = is_result
    return plain


def _with_thoughts(messages: list[Json], form: ThoughtFormat) -> list[Json]:
    """It is for the template to say which earlier thoughts the model sees."""

    def shown(message: Json) -> Json:
        thought = next((text for key in _THOUGHT_KEYS if isinstance(text := message.get(key), str) and text), None)
        if thought is None or message["role"] != "assistant":
            return message
        if form.in_content:
            return message | {"content": form.start + thought + form.end + message["content"]}
        return message | dict.fromkeys(_THOUGHT_KEYS, thought)

    return list(map(shown, messages))


def _with_system_merged(messages: list[Json], traits: Traits) -> list[Json]:
    """All system messages become one at the start, if the template would refuse or drop any of them."""
    places = [index for index, message in enumerate(messages) if message["role"] == "system"]
    has_late = places != list(range(len(places)))
    if (traits.shows_late_system or not has_late) and (traits.shows_second_system or 1 not in places):
        return messages
    merged = {"role": "system", "content": "\n\n".join(messages[index]["content"] for index in places)}
    return [merged, *(message for message in messages if message["role"] != "system")]


def _with_tools(messages: list[Json], tools: list[Json], form: ToolFormat) -> list[Json]:
    system, *rest = messages if messages[0]["role"] == "system" else [{"role": "system", "content": ""}, *messages]
    functions = [tool["function"] for tool in tools]
    if form.tools_in_system_message:
        content = system["content"] or "You are a helpful assistant with some tools."
        return [system | {"content": content, "tools": json.dumps(functions, ensure_ascii=False)}, *rest]
    listing = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    example = form.write([("function name", {"parameter": "value"} if form.notation else "{arguments as JSON}")])
    guide = f"You can call these functions:\n{listing}\n\nWhen one of them helps, call it like this:\n{example}"
    return [system | {"content": "\n\n".join(filter(None, [system["content"], guide]))}, *rest]


def _without_system(messages: list[Json], question: int | None) -> list[Json]:
    """The system message opens the message at that place, or else becomes the user's."""
    system = messages[0]
    if system["role"] != "system":
        return messages
    if question is None:
        return [system | {"role": "user"}, *messages[1:]]
    joined = messages[question] | {"content": f"{system['content']}\n\n{messages[question]['content']}"}
    return [*messages[1:question], joined, *messages[question + 1 :]]
