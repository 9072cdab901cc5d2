"""The body of /v1/messages, and how it becomes a chat."""

from __future__ import annotations

import json
from typing import Annotated, Literal, Required

from pydantic import SkipValidation
from typing_extensions import TypedDict

from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED, refuse_unsupported
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import SamplingParams, with_fields
from ferrule.core.types import Json
from ferrule.server.body import Body, Flat, without_nulls
from ferrule.server.dialects.anthropic.blocks import chat_messages
from ferrule.server.dialects.anthropic.keywords import with_moved_keywords
from ferrule.server.exchange import ExchangeBody
from ferrule.server.fields import Constraints

_KEEPS_ALL_THOUGHTS = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["container", "inference_geo", "compaction", "thread", "resumption", "billing_policy"], ()),
    **dict.fromkeys(["mcp_servers", "fallbacks"], ([],)),
    **dict.fromkeys(["fallback_credit_token", "server_timeout_minutes"], ()),
    "diagnostics": ({},),
    "context_management": ({}, {"edits": []}, _KEEPS_ALL_THOUGHTS),
    "service_tier": ("auto", "standard_only"),
    "speed": ("standard",),
}
_TOOL_KEYS = {"name", "description", "input_schema", "input_examples"}
_TOOL_KEYS |= {"strict", "cache_control", "eager_input_streaming"}  # every call is strict, cached and streamed
_IDLE_TOOL_KEYS: Json = {"type": "custom", "defer_loading": False, "allowed_callers": ["direct"]}
_OPTIONS = ["priority", "cache_salt", "lora_path", "data_parallel_rank", "chat_template_kwargs", "quote_from"]
_OPTIONS += ["locale"]
_SPELLING = dict.fromkeys(["prompt", "multi_modal_data", "continue_final_message"], "messages") | {
    "stop": "stop_sequences",
    "thinking_token_budget": "thinking.budget_tokens",
    "reasoning_effort": "output_config.effort",
}


class Turn(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]


class Tool(TypedDict, total=False):
    name: Required[str]
    input_schema: Required[Json]
    description: str
    input_examples: list[Json]


class Format(TypedDict):
    type: Literal["json_schema"]
    schema: Json


class Thinking(Body):
    type: Literal["enabled", "adaptive", "disabled"] | None = None
    budget_tokens: SkipValidation[int | None] = None  # checked as `thinking_token_budget`
    display: Literal["summarized", "omitted"] = "summarized"


class OutputConfig(Body):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: SkipValidation[Format | None] = None


class ToolChoice(Body):
    type: Literal["auto", "any", "tool", "none"] | None = None
    name: str | None = None
    disable_parallel_tool_use: bool = False


class MessagesBody(ExchangeBody):
    messages: SkipValidation[list[Turn]]
    system: SkipValidation[str | list[Json] | None] = None
    stop_sequences: SkipValidation[list[str] | None] = None  # checked as `stop`
    tools: SkipValidation[list[Tool] | None] = None
    tool_choice: ToolChoice
    thinking: Thinking
    output_config: OutputConfig
    output_format: SkipValidation[Format | None] = None  # the older place of `output_config.format`
    metadata: SkipValidation[Json | None] = None
    cache_control: SkipValidation[Json | None] = None  # every prefix is cached
    return_token_ids: bool = False
    params: Annotated[
        SamplingParams,
        Flat(without=["n", "logprobs", "prompt_logprobs", "structured_outputs", "stop", "thinking_token_budget"]),
    ]
    options: Annotated[Options, Flat(only=_OPTIONS)]
    constraints: Constraints

    def as_input(self) -> RequestInput:
        refuse_unsupported(self.sent.take(_UNSUPPORTED), _UNSUPPORTED)
        for name in ("tool_choice", "thinking", "output_config"):
            getattr(self, name).sent.refuse_rest(name)
        messages = chat_messages(self.system, self.messages)
        if messages[-1].get("tool_calls"):
            raise Refusal("messages", "ends with a tool_use block; send its tool_result in a user message")
        sampling = {"stop": self.stop_sequences, "thinking_token_budget": self.thinking.budget_tokens}
        prefill = {"continue_final_message": True} if messages[-1]["role"] == "assistant" else {}
        with in_callers_words(_SPELLING):
            params = with_fields(self.params, **without_nulls(sampling))
            options = with_fields(self.options, **self._tool_options(), **self._thinking_options(), **prefill)
        param, given = self._format()
        if isinstance(given, dict) and "schema" in given:
            given = given | {"schema": with_moved_keywords(param, given["schema"])}
        return RequestInput(
            messages=messages,
            params=params,
            options=options,
            constraints=with_fields(self.constraints, text_format=given),
            unsupported=self.sent.take(UNSUPPORTED),
            needs_thought=self.thinking.type == "enabled",
            spelling=_SPELLING
            | {"text.format": param, "tools or text.format": f"tools or {param}"}
            | self.sent.spelling,
            lowers_max_tokens=True,  # it is required, so programs give the most that they could want
            may_only_score=True,  # which fills the prefix cache
        )

    def _format(self) -> tuple[str, object]:
        if self.output_format is None:
            return "output_config.format", self.output_config.format
        if self.output_config.format is not None:
            raise Refusal("output_format", "conflicts with output_config.format; a request carries one constraint")
        return "output_format", self.output_format

    def _thinking_options(self) -> Json:
        """Thinking is off unless it is asked for, since programs take the first block for the answer."""
        kind, effort = self.thinking.type, self.output_config.effort
        if kind is None and self.thinking.sent.given:
            raise Refusal("thinking.type", "is required")
        if self.thinking.budget_tokens is not None and kind != "enabled":
            raise Refusal("thinking.budget_tokens", "needs the type enabled")
        thinks = kind != "disabled" and bool(kind or effort)
        variables = {"enable_thinking": thinks} | self.options.chat_template_kwargs
        return without_nulls({"chat_template_kwargs": variables, "reasoning_effort": effort})

    def _tool_options(self) -> Json:
        choice = self.tool_choice
        if choice.type is None and choice.sent.given:
            raise Refusal("tool_choice.type", "is required")
        if (choice.type == "tool") != (choice.name is not None):
            raise Refusal("tool_choice.name", "goes with the type tool, and with no other")
        if not isinstance(self.tools, list | None):
            raise Refusal("tools", f"should be a list, but is {brief(self.tools)}")
        named = choice.name is not None and {"type": "function", "function": {"name": choice.name}}
        return without_nulls(
            {
                "tools": [_function(tool, index) for index, tool in enumerate(self.tools or ())] or None,
                "tool_choice": named or ("required" if choice.type == "any" else choice.type),
                "parallel_tool_calls": False if choice.disable_parallel_tool_use else None,
            }
        )


def _function(given: object, index: int) -> Json:
    tool = without_nulls(given) if isinstance(given, dict) else {}
    if tool.get("type", "custom") != "custom":
        raise Refusal("tools", f"tool {index} is one of Anthropic's own, which is not supported: {brief(tool['type'])}")
    if "input_schema" not in tool:
        raise Refusal("tools", f"tool {index} needs a name and an input_schema, but is {brief(given)}")
    for key, value in tool.items():
        if key not in _TOOL_KEYS and value != _IDLE_TOOL_KEYS.get(key):
            raise Refusal("tools", f"tool {index} has a key that is not supported: {brief(key)}")
    description = tool.get("description", "")
    if examples := tool.get("input_examples"):
        description = f"{description}\nExamples of its input: {json.dumps(examples, ensure_ascii=False)}".lstrip()
    schema = with_moved_keywords("tools", tool["input_schema"])
    function = {"name": tool.get("name"), "description": description, "parameters": schema}
    return {"type": "function", "function": function}
