"""The start of an answer that the caller has written, under `continue_final_message`."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.admission.chat import read_messages
from ferrule.admission.contract import Contract
from ferrule.admission.request_input import RequestInput
from ferrule.admission.tokens import check_text
from ferrule.core.errors import Refusal
from ferrule.model.formats.thoughts import ThoughtFormat
from ferrule.model.formats.tools import ToolFormat

PARAM = "continue_final_message"


def read_prefill(request_input: RequestInput, contract: Contract, marks: ThoughtFormat | None, context: int) -> str:
    """The part of the final message that the constraint on the content covers."""
    if not (request_input.options.continue_final_message and request_input.messages and contract.param):
        return ""
    last = read_messages(request_input.messages, [])[-1]
    text: str = last["content"] if last["role"] == "assistant" else ""
    check_text(text, context)
    if marks and text.rfind(marks.start) > text.rfind(marks.end):
        return ""  # the thought is still open, and the answer comes after it
    if marks and marks.end in text:
        text = text.rpartition(marks.end)[2].lstrip().removeprefix(marks.gap)
    if (form := contract.layout.tools) and _begins_call(text, form, contract.layout.names):
        raise Refusal(PARAM, "cannot continue a tool call; end the final message before the call begins")
    if contract.content is None or contract.call_required:
        return ""  # prose before a call
    return text.lstrip(" \t\r\n") if contract.content.kind == "json" else text


def _begins_call(text: str, form: ToolFormat, names: Iterable[str]) -> bool:
    heads = tuple(opening + name + form.middle for opening in form.openings for name in names)
    starts = tuple(trigger[:length] for trigger in form.triggers for length in range(1, len(trigger)))
    return any(trigger in text for trigger in form.triggers) or text.endswith(starts) or text.startswith(heads)
