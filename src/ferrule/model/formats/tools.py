"""How each family of models writes its tool calls."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace

from ferrule.model.formats import notations
from ferrule.model.formats.notations import Notation, ValueTypes
from ferrule.model.formats.transcriber import Transcriber


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """trigger lead CALL (separator CALL)* close, where a CALL is: name middle arguments tail"""

    name: str
    trigger: str
    other_triggers: tuple[str, ...] = ()
    leads: tuple[str, ...]  # the first is the usual one
    middle: str = '", "arguments": '
    notation: Notation | None = None  # None is JSON
    tail: str = "}"
    separator: str | None  # None if the family makes one call a turn
    close: str = ""
    may_omit_trigger: bool = False  # at the very start of an answer
    short_ids: bool = False  # its template insists on nine letters and digits
    id_before_middle: str = ""  # a mark after which the model may write such an id
    id_before_tail: bool = False  # the model may write one as a last member of the call
    tools_in_system_message: bool = False  # its template reads them from there, as JSON text

    @property
    def triggers(self) -> tuple[str, ...]:
        return (self.trigger, *self.other_triggers)

    @property
    def triggered_openings(self) -> list[str]:
        return [trigger + lead for trigger in self.triggers for lead in self.leads]

    @property
    def openings(self) -> list[str]:
        return self.triggered_openings + list(self.leads) * self.may_omit_trigger

    @property
    def usual_opening(self) -> str:
        return self.trigger * (not self.may_omit_trigger) + self.leads[0]

    def write(self, calls: list[tuple[str, object]]) -> str:
        """As the model would write these names and arguments."""
        written = (name + self.middle + self._arguments(arguments) + self.tail for name, arguments in calls)
        return self.usual_opening + (self.separator or f"\n{self.usual_opening}").join(written) + self.close

    def _arguments(self, arguments: object) -> str:
        if isinstance(arguments, str):  # a text that is not JSON is shown as it is
            return arguments
        if self.notation and isinstance(arguments, dict):
            strings = {key: frozenset(["string"]) for key, value in arguments.items() if isinstance(value, str)}
            with suppress(ValueError):  # no notation has NaN
                compact = json.dumps(arguments, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
                return Transcriber(self.notation, ValueTypes(strings)).write(compact[1:])
        return json.dumps(arguments, ensure_ascii=False)


_NAME = '{"name": "'

HERMES = ToolFormat(
    name="hermes",
    trigger="<tool_call>",
    leads=(f"\n{_NAME}",),
    tail="}\n</tool_call>",
    separator=f"\n<tool_call>\n{_NAME}",
)
LLAMA3 = ToolFormat(
    name="llama3_json",
    trigger="<|python_tag|>",
    leads=(_NAME, '{"type": "function", "name": "'),
    middle='", "parameters": ',
    separator=None,
    may_omit_trigger=True,
)
_LIST = ToolFormat(name="", trigger="<|tool_call|>", leads=(f"[{_NAME}",), separator=f", {_NAME}", close="]")
# Granite 3.1 is told to write the special token, but its 1B model writes the plain text.
GRANITE = replace(_LIST, name="granite", other_triggers=("<tool_call>",))
PHI4 = replace(_LIST, name="phi4_mini_json", close="]<|/tool_call|>", tools_in_system_message=True)
MISTRAL = replace(_LIST, name="mistral", trigger="[TOOL_CALLS]", short_ids=True, id_before_tail=True)
MISTRAL_ARGS = ToolFormat(
    name="mistral",
    trigger="[TOOL_CALLS]",
    leads=("",),
    middle="[ARGS]",
    tail="",
    separator="[TOOL_CALLS]",
    short_ids=True,
)
QWEN_XML = ToolFormat(
    name="qwen3_xml",
    trigger="<tool_call>",
    leads=("\n<function=",),
    middle=">\n",
    notation=notations.QWEN_XML,
    tail="\n</tool_call>",
    separator="\n<tool_call>\n<function=",
)
MINIMAX = ToolFormat(
    name="minimax_m2",
    trigger="<minimax:tool_call>",
    leads=('\n<invoke name="',),
    middle='">\n',
    notation=notations.MINIMAX_XML,
    tail="\n",
    separator='<invoke name="',
    close="</minimax:tool_call>",
)
LFM2 = ToolFormat(
    name="lfm2",
    trigger="<|tool_call_start|>",
    leads=("[",),
    middle="(",
    notation=notations.PYTHONIC,
    tail="",
    separator=", ",
    close="]<|tool_call_end|>",
)
GEMMA4 = ToolFormat(
    name="gemma4",
    trigger="<|tool_call>",
    leads=("call:",),
    middle="{",
    notation=notations.GEMMA,
    tail="<tool_call|>",
    separator="<|tool_call>call:",
)

# By the names that vLLM and SGLang give their parsers.
TOOL_FORMATS = {
    each.name: each for each in (HERMES, LLAMA3, GRANITE, PHI4, MISTRAL, QWEN_XML, MINIMAX, LFM2, GEMMA4)
} | {
    "qwen": HERMES,
    "qwen25": HERMES,
    "granite4": HERMES,
    "llama3": LLAMA3,
    "qwen3_coder": QWEN_XML,
}

# A template has the first format all of whose marks it holds.
_MARKS = (
    (MISTRAL, ["[TOOL_CALLS]"]),
    (MINIMAX, ["<minimax:tool_call>"]),
    (QWEN_XML, ["<tool_call>", "<function="]),
    (HERMES, ["<tool_call>"]),
    (GEMMA4, ["<|tool_call>"]),
    (LFM2, ["List of tools: "]),
    (PHI4, ["<|/tool|>"]),
    (GRANITE, ["<|tool_call|>", "<|start_of_role|>"]),
    (LLAMA3, ["<|start_header_id|>", '"parameters"']),
)


def tool_format_for(template: str, parser: str | None) -> ToolFormat | None:
    """None if the template has the marks of no format known here."""
    marked = (form for form, marks in _MARKS if all(mark in template for mark in marks))
    form = TOOL_FORMATS[parser] if parser else next(marked, None)
    if form is not MISTRAL:
        return form
    if "[ARGS]" in template:
        return replace(MISTRAL_ARGS, id_before_middle="[CALL_ID]" * ("[CALL_ID]" in template))
    return replace(MISTRAL, leads=(f" [{_NAME}",)) if "[TOOL_CALLS] [" in template else MISTRAL
