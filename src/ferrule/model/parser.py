"""One incremental parser: a whole answer is its stream, joined. The grammar has already vouched for the syntax."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ferrule.model.formats.notations import ValueTypes
from ferrule.model.formats.thoughts import ThoughtFormat
from ferrule.model.formats.tools import ToolFormat
from ferrule.model.formats.transcriber import Transcriber

CUSTOM_INPUT = "input"  # the one argument of a custom tool


@dataclass
class Call:
    """A tool call, or more of one. Only its first part has the id and the name."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""
    is_custom: bool = False  # such a call comes in one part

    @property
    def custom_input(self) -> str:
        return str(json.loads(self.arguments)[CUSTOM_INPUT])


@dataclass
class Parts:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)

    def extend(self, more: Parts) -> None:
        self.reasoning += more.reasoning
        self.content += more.content
        for call in more.calls:
            self.add_call(call)

    def add_call(self, call: Call) -> None:
        if self.calls and self.calls[-1].index == call.index:
            self.calls[-1].arguments += call.arguments
        else:
            self.calls.append(replace(call))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What an answer may hold beside its content."""

    thought: ThoughtFormat | None = None
    starts_in_thought: bool = False
    expects_thought: bool = True  # otherwise it is for the model to begin one
    tools: ToolFormat | None = None
    names: tuple[str, ...] = ()
    custom_names: frozenset[str] = frozenset()
    value_types: Mapping[str, ValueTypes] = field(default_factory=dict)  # by tool, for a notation other than JSON
    prose_before_calls: bool = False


class Parser:
    """Each state takes what it can from `_text`, and returns whether another should follow at once."""

    def __init__(self, layout: Layout) -> None:
        self.in_call = False
        self._layout = layout
        self._text = ""
        self._final = False
        self._parts = Parts()
        self._calls = 0
        self._open_custom_call: Call | None = None
        self._depth, self._in_string, self._escaped = 0, False, False
        self._transcriber: Transcriber | None = None
        self._answer_end = ""
        self._state: Callable[[], bool] = self._answer
        if layout.thought:
            self._state = self._thought if layout.starts_in_thought else self._before_thought

    def feed(self, text: str, final: bool) -> Parts:
        self._text, self._final, self._parts = self._text + text, final, Parts()
        if self._open_custom_call:
            self._parts.add_call(self._open_custom_call)
        while self._state():
            pass
        calls = self._parts.calls
        is_open = bool(calls) and calls[-1].is_custom and self.in_call
        self._open_custom_call = calls.pop() if is_open else None
        return self._parts

    def _go(self, state: Callable[[], bool], skipping: int = 0) -> bool:
        self._state, self._text = state, self._text[skipping:]
        return True

    def _could_become(self, mark: str, text: str) -> bool:
        return not self._final and len(text) < len(mark) and mark.startswith(text)

    def _up_to(self, *marks: str) -> str:
        """Takes the text that is certain to come before any of the marks."""
        end = len(self._text)
        for mark in filter(None, marks):
            if (found := self._text.find(mark)) < 0:
                starts = range(max(0, len(self._text) - len(mark)), len(self._text))
                found = next((start for start in starts if self._could_become(mark, self._text[start:])), end)
            end = min(end, found)
        taken, self._text = self._text[:end], self._text[end:]
        return taken

    def _before_thought(self) -> bool:
        assert self._layout.thought
        start, text = self._layout.thought.start, self._text.lstrip()
        if text.startswith(start):
            return self._go(self._thought, self._text.index(start) + len(start))
        return not self._could_become(start, text) and self._go(self._answer)

    def _thought(self) -> bool:
        assert self._layout.thought
        end = self._layout.thought.end
        self._parts.reasoning += self._up_to(end)
        return self._text.startswith(end) and self._go(self._after_thought, len(end))

    def _after_thought(self) -> bool:
        assert self._layout.thought
        gap, self._answer_end = self._layout.thought.gap, self._layout.thought.answer_end
        if gap.isspace():
            written = next(gap[:end] for end in range(len(gap), -1, -1) if self._text.startswith(gap[:end]))
            return not self._could_become(gap, self._text) and self._go(self._answer, len(written))
        text = self._text.lstrip()
        if gap and text.startswith(gap):
            return self._go(self._answer, self._text.index(gap) + len(gap))
        return not self._could_become(gap, text) and self._go(self._answer)

    def _answer(self) -> bool:
        if self._layout.tools is None:
            return self._go(self._content)
        return self._call(
            self._layout.tools.openings, self._prose if self._layout.prose_before_calls else self._content
        )

    def _prose(self) -> bool:
        tools = self._layout.tools
        assert tools
        self._parts.content += self._up_to(*tools.triggers, self._answer_end)
        if not self._text.startswith(tools.triggers):
            return self._skip_answer_end()
        self.in_call = True
        return self._call(tools.openings, self._nothing)

    def _content(self) -> bool:
        self._parts.content += self._up_to(self._answer_end)
        return self._skip_answer_end()

    def _skip_answer_end(self) -> bool:
        """Anywhere but at the very end, the mark is part of the answer."""
        mark = self._answer_end
        if not (mark and self._text.startswith(mark) and self._text[len(mark) :].strip()):
            return False
        self._parts.content += mark
        return self._go(self._state, len(mark))

    def _call(self, openings: list[str], otherwise: Callable[[], bool]) -> bool:
        tools = self._layout.tools
        assert tools
        heads = {
            opening + name + middle: name
            for opening in openings
            if self._text.startswith(opening[: len(self._text)])
            for name in self._layout.names
            for middle in filter(None, (tools.middle, tools.id_before_middle))
        }
        for head, name in heads.items():
            if self._text.startswith(head):
                call_id = secrets.token_hex(5)[:9] if tools.short_ids else f"call_{secrets.token_hex(12)}"
                self._parts.add_call(
                    Call(self._calls, call_id, name, "{" if tools.notation else "", name in self._layout.custom_names)
                )
                self._calls, self.in_call = self._calls + 1, True
                if tools.notation is None:
                    return self._go(self._before_json, len(head))
                self._transcriber = Transcriber(tools.notation, self._layout.value_types[name])
                return self._go(self._notated_arguments, len(head))
        if any(self._could_become(head, self._text) for head in heads):
            return False
        return self._go(otherwise)

    def _notated_arguments(self) -> bool:
        assert self._transcriber
        for used, character in enumerate(self._text, 1):
            if (step := self._transcriber.read(character)) is None:
                return self._go(self._nothing)  # the call stays open, so the final check fails
            written, self._transcriber = step
            if written:
                self._parts.add_call(Call(self._calls - 1, arguments=written))
            if self._transcriber.is_done:
                self.in_call = False
                return self._go(self._after_call, used)
        self._text = ""
        return False

    def _before_json(self) -> bool:
        self._up_to("{")  # an id of the model's own
        return bool(self._text) and self._go(self._json_arguments)

    def _json_arguments(self) -> bool:
        used, closed = 0, False
        for used, character in enumerate(self._text, 1):  # noqa: B007
            if self._in_string:
                self._in_string = self._escaped or character != '"'
                self._escaped = not self._escaped and character == "\\"
                continue
            self._in_string = character == '"'
            self._depth += (character in "[{") - (character in "]}")
            if closed := character in "]}" and not self._depth:
                break
        if used:
            self._parts.add_call(Call(self._calls - 1, arguments=self._text[:used]))
        self._text, self.in_call = self._text[used:], not closed
        return closed and self._go(self._after_call)

    def _after_call(self) -> bool:
        tools = self._layout.tools
        assert tools
        if tools.separator is None:
            return False
        self._up_to(tools.separator)
        return self._text.startswith(tools.separator) and self._call([tools.separator], self._nothing)

    def _nothing(self) -> bool:
        return False
