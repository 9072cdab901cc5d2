"""One incremental parser: a whole answer is its stream, joined. The grammar has already vouched for the syntax."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from ferrule.model.formats import AFTER_THOUGHT, ThoughtFormat, ToolFormat


@dataclass
class Call:
    """A tool call, or more of one. Only its first part has the id and the name."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""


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
            self.calls.append(Call(call.index, call.id, call.name, call.arguments))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What an answer may hold beside its content."""

    thought: ThoughtFormat | None = None
    starts_in_thought: bool = False
    tools: ToolFormat | None = None
    names: tuple[str, ...] = ()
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
        self._depth, self._in_string, self._escaped = 0, False, False
        self._state: Callable[[], bool] = self._answer
        if layout.thought:
            self._state = self._thought if layout.starts_in_thought else self._before_thought

    def feed(self, text: str, final: bool) -> Parts:
        self._text, self._final, self._parts = self._text + text, final, Parts()
        while self._state():
            pass
        return self._parts

    def _go(self, state: Callable[[], bool], skipping: int = 0) -> bool:
        self._state, self._text = state, self._text[skipping:]
        return True

    def _could_become(self, mark: str, text: str) -> bool:
        return not self._final and len(text) < len(mark) and mark.startswith(text)

    def _up_to(self, mark: str) -> str:
        """Takes the text that is certain to come before the mark."""
        end = self._text.find(mark)
        if end < 0:
            starts = range(max(0, len(self._text) - len(mark)), len(self._text))
            end = next((start for start in starts if self._could_become(mark, self._text[start:])), len(self._text))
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
        if self._could_become(AFTER_THOUGHT, self._text):
            return False
        return self._go(self._answer, len(AFTER_THOUGHT) * self._text.startswith(AFTER_THOUGHT))

    def _answer(self) -> bool:
        tools = self._layout.tools
        if tools is None:
            return self._go(self._content)
        if self._layout.prose_before_calls:
            self._parts.content += self._up_to(tools.trigger)
            if not self._text.startswith(tools.trigger):
                return False
            self.in_call = True
        return self._call(tools.trigger + tools.lead, self._content)

    def _content(self) -> bool:
        self._parts.content += self._text
        self._text = ""
        return False

    def _call(self, opening: str, otherwise: Callable[[], bool]) -> bool:
        assert self._layout.tools
        heads = {opening + name + self._layout.tools.middle: name for name in self._layout.names}
        for head, name in heads.items():
            if self._text.startswith(head):
                call_id = secrets.token_hex(5)[:9] if self._layout.tools.short_ids else f"call_{secrets.token_hex(12)}"
                self._parts.add_call(Call(self._calls, call_id, name))
                self._calls, self.in_call = self._calls + 1, True
                return self._go(self._arguments, len(head))
        return not any(self._could_become(head, self._text) for head in heads) and self._go(otherwise)

    def _arguments(self) -> bool:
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
        return tools.separator is not None and self._call(tools.tail + tools.separator, lambda: False)
