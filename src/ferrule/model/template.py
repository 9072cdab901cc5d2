"""Renders chat messages through the model's template, in a sandbox."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import Field

from ferrule.core.errors import Refusal, StartupError, first_line
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.model.formats.messages import fit_messages
from ferrule.model.formats.traits import find_traits

_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt")
IMAGE_MARK = "\ue000ferrule-image\ue000"  # keeps an image's place while content is still one text
TODAY = "today"  # the variable that holds the date which a template prints
FIXED_DATE = "2025-01-01"
_PROBE = "probe-question"
_CUT = "\ue000ferrule-cut\ue000"


class ChatOptions(Checked):
    """What a request may tell the template."""

    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None

    def template_variables(self) -> Json:
        effort = {"reasoning_effort": self.reasoning_effort, "enable_thinking": self.reasoning_effort != "none"}
        return (effort if self.reasoning_effort else {}) | self.chat_template_kwargs

    def wants_thought(self, switch: str) -> bool | None:
        """None leaves it to the model. `switch` is the template's own name for `enable_thinking`."""
        variables = self.template_variables()
        wish = variables.get(switch, variables.get("enable_thinking"))
        return None if wish is None else bool(wish)


class _GenerationTag(Extension):
    """`{% generation %}` marks training targets, and means nothing when serving."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@jinja2.pass_context
def _strftime_now(context: Context, pattern: str) -> str:
    return date.fromisoformat(context.get(TODAY) or FIXED_DATE).strftime(pattern)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own filter escapes HTML


class ChatTemplate:
    def __init__(
        self,
        source: str | None,
        named_tokens: dict[str, str],
        tool_call_parser: str | None = None,
        reasoning_parser: str | None = None,
    ) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(named_tokens, raise_exception=_raise_exception)
        sandbox.globals["strftime_now"] = _strftime_now
        self.shows_date = "strftime_now" in (source or "")
        try:
            self._template = sandbox.from_string(source) if source else None
        except jinja2.TemplateSyntaxError as error:
            raise StartupError(f"The chat template is wrong at line {error.lineno} ({error}); correct it.") from None
        self._needs_parts = False  # some templates that take images read no plain text
        self._needs_parts = not self._shows(_PROBE) and self._shows(_as_parts(_PROBE))
        self.traits = find_traits(source or "", self._probe, tool_call_parser, reasoning_parser)

    def render(
        self, messages: list[Json], options: ChatOptions, tools: Sequence[Json] = (), keeps_last_space: bool = False
    ) -> str:
        """`keeps_last_space` holds on to the space that ends a continued message, where the template would trim it."""
        if self._template is None:
            raise Refusal("messages", "this model has no chat template; send a plain prompt instead")
        if options.continue_final_message and options.add_generation_prompt:
            raise Refusal("continue_final_message", "cannot be true together with add_generation_prompt")
        for name in _OWN_VARIABLES:
            if name in options.chat_template_kwargs:
                raise Refusal("chat_template_kwargs", f"cannot set {name}; it is a field of the request")
        messages = fit_messages(messages, list(tools), self.traits)
        if options.continue_final_message:
            messages = [*messages[:-1], messages[-1] | {"content": f"{messages[-1]['content']}{_CUT} "}]
        variables = options.template_variables()
        if (form := self.traits.thought_format) and (wish := options.wants_thought(form.switch)) is not None:
            variables = {form.switch: wish} | variables
        variables["add_generation_prompt"] = (
            options.add_generation_prompt is not False and not options.continue_final_message
        )
        try:
            text = self._run(messages, list(tools) if self.traits.shows_tools else [], variables)
        except Exception as error:  # a template is a program, and can fail in any way on odd messages
            raise Refusal("messages", f"the model's chat template refuses them: {first_line(error)}") from None
        if not options.continue_final_message:
            return text
        before, found, after = text.rpartition(_CUT)
        if not found:
            raise Refusal("continue_final_message", "the model's chat template drops the final message")
        return before if keeps_last_space or after.startswith(" ") else before.rstrip()

    def _run(self, messages: list[Json], tools: list[Json], variables: Json) -> str:
        messages = [
            message | {"content": _as_parts(message["content"])}
            if self._needs_parts or IMAGE_MARK in message["content"]
            else message
            for message in messages
        ]
        return self._template.render(variables, messages=messages, tools=tools or None) if self._template else ""

    def _shows(self, content: str | list[Json]) -> bool:
        return _PROBE in self._probe([{"role": "user", "content": content}], [], {})

    def _probe(self, messages: list[Json], tools: list[Json], variables: Json) -> str:
        try:
            return self._run(messages, tools, variables | {"add_generation_prompt": True})
        except Exception:
            return ""


def join_named_templates(named: Mapping[str, str]) -> str | None:
    """One template that acts as `tool_use` in a chat with tools, and as `default` in any other."""
    default, tool_use = named.get("default"), named.get("tool_use")
    if not (default and tool_use):
        return default or tool_use
    branches = [each.removesuffix("\n") for each in (tool_use, default)]  # Jinja drops a template's last line break
    return "{% if tools %}\n" + "{% else %}\n".join(branches) + "{% endif %}"


def _as_parts(content: str) -> list[Json]:
    parts = [part for text in content.split(IMAGE_MARK) for part in ({"type": "image"}, {"type": "text", "text": text})]
    return [part for part in parts[1:] if part.get("text") != ""] or parts[1:]
