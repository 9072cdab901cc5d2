"""How each family of models writes its thoughts and its tool calls."""

from __future__ import annotations

from collections.abc import Collection

from ferrule.core.setting_spec import check_choice
from ferrule.core.settings import Settings
from ferrule.model.formats.thoughts import THOUGHT_FORMATS
from ferrule.model.formats.tools import TOOL_FORMATS

PARSER_CHOICES: dict[str, Collection[str]] = {"tool_call_parser": TOOL_FORMATS, "reasoning_parser": THOUGHT_FORMATS}


def check_parser_settings(settings: Settings) -> None:
    for name, choices in PARSER_CHOICES.items():
        if (parser := getattr(settings, name)) is not None:
            check_choice(name, parser, choices)
