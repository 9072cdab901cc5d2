"""The body of /v1/responses, and how it becomes a chat."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Required, get_args

from pydantic import Field, SkipValidation

from ferrule.admission.chat import Message
from ferrule.admission.constraint_fields import ResponseFormat
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.tools import Function
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import SamplingParams, with_fields
from ferrule.core.types import Json
from ferrule.server.body import Body, Flat, without_nulls
from ferrule.server.dialects.openai.dialect import OpenAIBody
from ferrule.server.fields import Constraints

HARMLESS_INCLUDES = ("reasoning.encrypted_content",)
_SPELLING = {"max_tokens": "max_output_tokens", "reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}

_Summary = Literal["auto", "concise", "detailed"]
_Context = Literal["auto", "current_turn", "all_turns"]


class FlatTool(Function):
    type: Required[Literal["function", "custom"]]
    format: Json  # of a custom tool


class Text(Body):
    format: SkipValidation[ResponseFormat | None] = None
    verbosity: SkipValidation[Literal["low", "medium", "high"] | None] = None  # checked among the options


class Reasoning(Body):
    effort: SkipValidation[str | None] = None  # checked as `reasoning_effort`
    summary: SkipValidation[_Summary | None] = None
    generate_summary: SkipValidation[_Summary | None] = None  # its old name
    context: SkipValidation[_Context | None] = None

    def check(self) -> None:
        self.sent.refuse_rest("reasoning")
        for name, kind in (("summary", _Summary), ("generate_summary", _Summary), ("context", _Context)):
            if (value := getattr(self, name)) not in (None, *get_args(kind)):
                raise Refusal(
                    f"reasoning.{name}", f"should be one of {', '.join(get_args(kind))}, but is {brief(value)}"
                )


class ResponsesBody(OpenAIBody):
    input: SkipValidation[str | list[Message]]
    instructions: SkipValidation[str | None] = None
    max_output_tokens: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    text: Text
    reasoning: Reasoning
    tools: SkipValidation[list[FlatTool] | None] = None
    tool_choice: SkipValidation[Literal["auto", "required", "none"] | FlatTool | None] = None
    include: SkipValidation[list[str] | None] = None
    store: SkipValidation[bool] = True
    previous_response_id: str | None = None  # `with_history` has put its items in `input` by now
    truncation: Literal["auto", "disabled"] = "disabled"
    stream_options: SkipValidation[Json | None] = None
    return_token_ids: bool = False
    params: Annotated[SamplingParams, Flat(without=["n", "logprobs", "prompt_logprobs", "structured_outputs"])]
    options: Annotated[Options, Flat(without=["echo", "return_token_probs"])]
    constraints: Constraints

    def as_input(self) -> RequestInput:
        self._refuse_unsupported()
        params, options = self.params, with_fields(self.options, **_chat_tools(self.tools, self.tool_choice))
        if self.max_output_tokens is not None:
            params = with_fields(params, max_tokens=self.max_output_tokens)
        with in_callers_words(_SPELLING):
            dials = {"reasoning_effort": self.reasoning.effort, "verbosity": self.text.verbosity}
            options = with_fields(options, **without_nulls(dials))
        messages = chat_messages(self.instructions, self.input)
        return RequestInput(
            messages=_without_earlier_thoughts(messages) if self.reasoning.context == "current_turn" else messages,
            drops_old_turns=self.truncation == "auto",
            params=params,
            options=options,
            constraints=with_fields(self.constraints, text_format=self.text.format),
            unsupported=self.sent.take(UNSUPPORTED),
            spelling=_SPELLING
            | self.sent.spelling
            | dict.fromkeys(["prompt", "messages", "multi_modal_uuids"], "input"),
        )

    def _refuse_unsupported(self) -> None:
        for name, harmless in (("prompt", None), ("top_logprobs", 0), ("n", 1)):
            if self.sent.rest.pop(name, harmless) != harmless:
                raise Refusal(name, "is not supported on this route")
        if any(each not in HARMLESS_INCLUDES for each in _listed("include", self.include or [])):
            raise Refusal("include", "is not supported")
        self.text.sent.refuse_rest("text")
        self.reasoning.check()


def input_items(given: object) -> list[Any]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else _listed("input", given)


def _listed(param: str, value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Refusal(param, f"should be a list, but is {brief(value)}")
    return value


def _nested(tool: object) -> object:
    if not isinstance(tool, dict) or tool.get("type") != "function" or "function" in tool:
        return tool
    return {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}


def _chat_tools(tools: object, choice: object) -> Json:
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        some = [_nested(each) for each in _listed("tool_choice", choice.get("tools"))]
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": choice.get("mode"), "tools": some}}
    return without_nulls(
        {"tools": tools and [_nested(each) for each in _listed("tools", tools)], "tool_choice": _nested(choice)}
    )


def _call(item: Json) -> Json:
    kind, field = ("function", "arguments") if item["type"] == "function_call" else ("custom", "input")
    return {"id": item.get("call_id"), "type": kind, kind: {"name": item.get("name"), field: item.get(field)}}


def _without_earlier_thoughts(messages: list[Any]) -> list[Any]:
    turn = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    for message in messages[:turn]:
        message.pop("reasoning", None)
    return messages


def chat_messages(instructions: object, items: object) -> list[Any]:
    messages: list[Json] = []
    thought: Json = {}  # it belongs to the message or call that follows
    for item in input_items(items):
        match item:
            case {"type": "function_call" | "custom_tool_call"}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                messages[-1].setdefault("tool_calls", []).append(_call(item))
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
            case {"type": "reasoning", "content": [*parts]}:
                texts = [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]
                thought = {"reasoning": "".join(texts)}
                continue
            case {"type": "reasoning"}:
                continue  # a summary or an encrypted thought, which no template could show
            case {"role": role} if item.get("type", "message") == "message":
                messages.append({"role": role, "content": item.get("content")})
            case _:
                raise Refusal("input", f"has an item that is not supported: {brief(item)}")
        messages[-1] |= thought
        thought = {}
    return messages if instructions is None else [{"role": "system", "content": instructions}, *messages]
