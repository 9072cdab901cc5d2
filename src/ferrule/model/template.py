"""Renders chat messages through the model's template, in a sandbox."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import Field

from ferrule.core.errors import Refusal, StartupError, first_line
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.model.formats import HERMES, tool_format_for
from ferrule.model.tool_prompt import spell_out_tools

_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt")
IMAGE_MARK = "\ue000ferrule-image\ue000"  # keeps an image's place while content is still one text
_CUT = "\ue000ferrule-cut\ue000"


class ChatOptions(Checked):
    """What a request may tell the template."""

    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None

    def template_variables(self) -> Json:
        effort = {"reasoning_effort": self.reasoning_effort, "enable_thinking": self.reasoning_effort != "none"}
        return (effort if self.reasoning_effort else {}) | self.chat_template_kwargs


class _GenerationTag(Extension):
    """`{% generation %}` marks training targets, and means nothing when serving."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own filter escapes HTML


class ChatTemplate:
    def __init__(
        self,
        source: str | None,
        named_tokens: dict[str, str],
        tool_call_parser: str | None = None,
        reads_images: bool = False,
    ) -> None:
        self._reads_images = reads_images
        own_format = tool_format_for(source or "", tool_call_parser)
        self.tool_format = own_format or HERMES
        self._knows_tools = own_format is not None and "tool_calls" in (source or "")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(named_tokens, raise_exception=_raise_exception)
        sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        try:
            self._template = sandbox.from_string(source) if source else None
        except jinja2.TemplateSyntaxError as error:
            raise StartupError(f"The chat template is wrong at line {error.lineno} ({error}); correct it.") from None

    def render(self, messages: list[Json], options: ChatOptions, tools: Sequence[Json] = ()) -> str:
        if self._template is None:
            raise Refusal("messages", "this model has no chat template; send a plain prompt instead")
        if options.continue_final_message and options.add_generation_prompt:
            raise Refusal("continue_final_message", "cannot be true together with add_generation_prompt")
        for name in _OWN_VARIABLES:
            if name in options.chat_template_kwargs:
                raise Refusal("chat_template_kwargs", f"cannot set {name}; it is a field of the request")
        if not self._knows_tools:
            messages, tools = spell_out_tools(messages, list(tools), self.tool_format), ()
        elif self.tool_format.short_ids:
            messages = [_with_short_ids(message) for message in messages]
        if options.continue_final_message:
            messages = [*messages[:-1], messages[-1] | {"content": messages[-1]["content"] + _CUT}]
        if self._reads_images:
            messages = [message | {"content": _as_parts(message["content"])} for message in messages]
        opens_answer = options.add_generation_prompt is not False and not options.continue_final_message
        try:
            text = self._template.render(
                options.template_variables(),
                messages=messages,
                tools=list(tools) or None,
                add_generation_prompt=opens_answer,
            )
        except Exception as error:  # a template is a program, and can fail in any way on odd messages
            raise Refusal("messages", f"the model's chat template refuses them: {first_line(error)}") from None
        if not options.continue_final_message:
            return text
        if _CUT not in text:
            raise Refusal("continue_final_message", "the model's chat template drops the final message")
        return text[: text.rindex(_CUT)]


def _as_parts(content: str) -> list[Json]:
    parts = [part for text in content.split(IMAGE_MARK) for part in ({"type": "image"}, {"type": "text", "text": text})]
    return [part for part in parts[1:] if part.get("text") != ""] or parts[1:]


def _with_short_ids(message: Json) -> Json:
    def short(call_id: object) -> str:
        text = str(call_id)
        return (
            text if len(text) == 9 and text.isalnum() else hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
        )

    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]}
    return message | {"tool_call_id": short(message.get("tool_call_id"))} if message["role"] == "tool" else message
