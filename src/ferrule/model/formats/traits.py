"""What a chat template can show, found by rendering a few short chats with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ferrule.core.types import Json
from ferrule.model.formats.thoughts import THINK, ThoughtFormat, thought_format_for
from ferrule.model.formats.tools import HERMES, ToolFormat, tool_format_for

# Takes messages, tools and further variables. It gives an empty text for a chat that the template refuses.
Render = Callable[[list[Json], list[Json], Json], str]

_ID, _OTHER_ID = "probe0123", "probe4567"
_USER: Json = {"role": "user", "content": "probe-question"}
_SYSTEM: Json = {"role": "system", "content": "probe-rule"}
_ANSWER: Json = {"role": "assistant", "content": "probe-answer"}
_RESULT: Json = {"role": "tool", "content": "probe-result", "tool_call_id": _ID}
_CALL = {"id": _ID, "type": "function", "function": {"name": "probe_called", "arguments": {"word": "probe-word"}}}
_CALLING: Json = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_PARAMETERS = {
    "type": "object",
    "properties": {"word": {"type": "string", "description": "Any."}},
    "required": ["word"],
}
_TOOLS = [{"type": "function", "function": {"name": "probe_listed", "description": "Any.", "parameters": _PARAMETERS}}]


@dataclass(frozen=True, kw_only=True)
class Traits:
    tool_format: ToolFormat
    thought_format: ThoughtFormat | None
    shows_tools: bool
    shows_calls: bool
    shows_results: bool
    shows_system: bool
    ties_system_to_question: bool  # it shows one only if the last message is the user's
    shows_second_system: bool
    shows_late_system: bool  # one that comes after the conversation has begun
    shows_repeated_role: bool  # two messages in a row from the user
    shows_question_after_result: bool
    shows_text_beside_call: bool
    shows_text_before_call: bool  # as a message of its own
    shows_parallel_calls: bool

    @property
    def format_names(self) -> dict[str, str]:
        """For people to read, in the words of --tool-call-parser and --reasoning-parser."""
        is_own = self.shows_tools or self.tool_format.tools_in_system_message
        return {
            "tools": self.tool_format.name + ("" if is_own else ", taught by Ferrule's own prompt"),
            "thoughts": self.thought_format.name if self.thought_format else "none",
        }


def find_traits(source: str, render: Render, tool_parser: str | None, reasoning_parser: str | None) -> Traits:
    form = tool_format_for(source, tool_parser)
    with_call = render([_USER, _CALLING, _RESULT], _TOOLS, {})
    shows_calls = "probe_called" in with_call
    if form and shows_calls and not tool_parser and not _has_call(with_call, form):
        form = None  # another family's format, with some of the same marks
    with_result = with_call if shows_calls else render([_USER, _ANSWER, _RESULT], _TOOLS, {})
    answered = render([_SYSTEM, _USER, _ANSWER], [], {})
    is_known = form is not None

    def shows_systems(*messages: Json) -> bool:
        return render(list(messages), [], {}).count(_SYSTEM["content"]) >= messages.count(_SYSTEM)

    def shows(text: str, *messages: Json) -> bool:
        return text in render([_USER, *messages], _TOOLS, {})

    said, second = _ANSWER["content"], _CALL | {"id": _OTHER_ID, "function": {"name": "probe_second", "arguments": {}}}
    return Traits(
        tool_format=form or HERMES,
        thought_format=_thought_format(source, render, reasoning_parser),
        shows_tools=is_known and "probe_listed" in render([_USER], _TOOLS, {}),
        shows_calls=is_known and shows_calls,
        shows_results=is_known and _RESULT["content"] in with_result,
        # Where a template shows nothing at all, its own complaint says more than a rearranged chat would.
        shows_system=shows_systems(_SYSTEM, _USER) or not render([_USER], [], {}),
        ties_system_to_question=bool(answered) and _SYSTEM["content"] not in answered,
        shows_second_system=shows_systems(_SYSTEM, _SYSTEM, _USER),
        shows_late_system=shows_systems(_USER, _ANSWER, _SYSTEM, _USER),
        shows_repeated_role=shows(_USER["content"], _USER),
        shows_question_after_result=shows(_USER["content"], _CALLING, _RESULT, _USER),
        shows_text_beside_call=shows(said, _CALLING | {"content": said}, _RESULT),
        shows_text_before_call=shows(said, _ANSWER, _CALLING, _RESULT, _ANSWER),
        shows_parallel_calls=shows(
            "probe_second", _CALLING | {"tool_calls": [_CALL, second]}, _RESULT, _RESULT | {"tool_call_id": _OTHER_ID}
        ),
    )


def _has_call(text: str, form: ToolFormat) -> bool:
    head = form.usual_opening + "probe_called" + (form.id_before_middle or form.middle)
    return "".join(head.split()) in "".join(text.split())


def _thought_format(source: str, render: Render, parser: str | None) -> ThoughtFormat | None:
    form = thought_format_for(source, parser)
    if form is not THINK:
        return form
    unasked, on, off = (render([_USER], [], each) for each in ({}, {form.switch: True}, {form.switch: False}))
    _, ended, gap = off.rpartition(form.end)
    return replace(form, by_default=unasked == on or unasked != off, gap=gap if ended and gap.isspace() else form.gap)
