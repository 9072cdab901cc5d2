"""Fields that OpenAI, vLLM or SGLang know and that cannot be honoured here. They are refused, never dropped."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from itertools import islice

from ferrule.core.errors import Refusal, brief

# Each with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "logits_processors": ([],),
    **dict.fromkeys(["custom_logit_processor", "custom_params", "suffix"], ("", {})),
    **dict.fromkeys(["audio", "prediction", "web_search_options", "moderation", "chat_template"], ()),
    **dict.fromkeys(["prompt_embeds", "input_embeds", "session_params"], ()),
    **dict.fromkeys(["bootstrap_host", "bootstrap_port", "bootstrap_room", "kv_transfer_params"], ()),
    **dict.fromkeys(["previous_response_id", "conversation", "max_tool_calls", "context_management"], ()),
    **dict.fromkeys(["functions", "documents", "image_data", "audio_data", "video_data"], ([],)),
    **dict.fromkeys(["store", "background", "use_beam_search", "return_hidden_states"], (False,)),
    "function_call": ("none",),
    "modalities": (["text"], []),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),  # on a route whose options lack it
    "length_penalty": (1,),
    "truncation": ("disabled",),
}
# How this route or another API states a constraint, in lower case and without underscores.
_CONSTRAINT_NAMES = (
    *("responseformat", "responseschema", "responsejsonschema", "outputformat", "outputschema", "textformat"),
    *("structuredoutputs", "structuraltag", "jsonschema", "schema", "format", "grammar", "regex", "ebnf", "choice"),
    *("tools", "toolchoice"),
)
_MOST_COMPARED = 64


def refuse_stray_constraint(ignored: Mapping[str, object]) -> None:
    """A misspelt or misplaced constraint would otherwise give free text to a caller who counts on it."""
    for name, value in islice(ignored.items(), _MOST_COMPARED):
        plain = re.sub(r".*\.|[_-]", "", name[:64].lower())
        is_nested = isinstance(value, dict) and bool(value.keys() & {"format", "schema"})
        is_alike = plain.startswith("guided") or get_close_matches(plain, _CONSTRAINT_NAMES, 1, 0.85)
        if value and (is_alike or (is_nested and plain in ("text", "outputconfig"))):
            advice = "correct its name or its place, such as to response_format or structured_outputs"
            raise Refusal(name[:64], f"looks like a constraint, but is no field of this route; {advice}")


def refuse_unsupported(fields: Mapping[str, object], table: Mapping[str, tuple[object, ...]] = UNSUPPORTED) -> None:
    for name, harmless in table.items():
        if name in fields and fields[name] not in harmless:
            raise Refusal(name, f"is not supported here, but is {brief(fields[name])}")
