"""How each family of models writes its thoughts and its tool calls."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ferrule.core.setting_spec import check_choice
from ferrule.core.settings import Settings

AFTER_THOUGHT = "\n\n"


@dataclass(frozen=True)
class ThoughtFormat:
    start: str
    end: str


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    """trigger lead CALL (separator CALL)* close, where a CALL is: name middle arguments tail"""

    trigger: str
    lead: str
    middle: str = '", "arguments": '
    tail: str = "}"
    separator: str | None  # None if the family makes one call a turn
    close: str = ""
    short_ids: bool = False  # its template insists on nine letters and digits


HERMES = ToolFormat(
    trigger="<tool_call>", lead='\n{"name": "', tail="}\n</tool_call>", separator='\n<tool_call>\n{"name": "'
)
LLAMA3 = ToolFormat(trigger='{"name":', lead=' "', middle='", "parameters": ', separator=None)
MISTRAL = ToolFormat(trigger="[TOOL_CALLS]", lead='[{"name": "', separator=', {"name": "', close="]", short_ids=True)
MISTRAL_ARGS = ToolFormat(
    trigger="[TOOL_CALLS]", lead="", middle="[ARGS]", tail="", separator="[TOOL_CALLS]", short_ids=True
)

# By the names that vLLM and SGLang give their parsers.
TOOL_FORMATS = {
    **dict.fromkeys(["hermes", "qwen", "qwen25"], HERMES),
    **dict.fromkeys(["llama3", "llama3_json"], LLAMA3),
    "mistral": MISTRAL,
}
THOUGHT_FORMATS = {
    **dict.fromkeys(["deepseek_r1", "deepseek-r1", "qwen3", "qwen3-thinking"], ThoughtFormat("<think>", "</think>")),
    "mistral": ThoughtFormat("[THINK]", "[/THINK]"),
}
PARSER_CHOICES: dict[str, Collection[str]] = {"tool_call_parser": TOOL_FORMATS, "reasoning_parser": THOUGHT_FORMATS}


def check_parser_settings(settings: Settings) -> None:
    for name, choices in PARSER_CHOICES.items():
        if (parser := getattr(settings, name)) is not None:
            check_choice(name, parser, choices)


def tool_format_for(template: str, parser: str | None) -> ToolFormat | None:
    """None if the template writes no calls in a format known here."""
    if parser == "mistral" or (parser is None and "[TOOL_CALLS]" in template):
        spaced = replace(MISTRAL, lead=" " + MISTRAL.lead) if "[TOOL_CALLS] [" in template else MISTRAL
        return MISTRAL_ARGS if "[ARGS]" in template else spaced
    if parser:
        return TOOL_FORMATS[parser]
    if "<tool_call>" in template and "<function=" not in template and "<arg_key>" not in template:
        return HERMES
    return LLAMA3 if "<|start_header_id|>" in template and '"parameters"' in template else None


def thought_format_for(template: str, parser: str | None) -> ThoughtFormat | None:
    if parser:
        return THOUGHT_FORMATS[parser]
    # Some templates only strip old thoughts, for models that no longer think.
    thinks = "<think>" in template and (
        "enable_thinking" in template or "<think>" in template.rpartition("add_generation_prompt")[2]
    )
    return THOUGHT_FORMATS["qwen3"] if thinks else None
