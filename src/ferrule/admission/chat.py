"""Checks chat messages and renders them through the model's template, in a sandbox."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ferrule.admission.draft import Options
from ferrule.admission.media.items import Item
from ferrule.admission.tool_prompt import spell_out_tools
from ferrule.core.errors import Refusal, StartupError, brief, first_line
from ferrule.core.request import Json
from ferrule.model.formats import HERMES, tool_format_for

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt")
_IMAGE = "\ue000ferrule-image\ue000"  # keeps an image's place while content is still one text
_CUT = "\ue000ferrule-cut\ue000"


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
        self, source: str | None, named_tokens: dict[str, str], tool_call_parser: str | None = None, sees: bool = False
    ) -> None:
        self._sees = sees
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

    def render(self, messages: list[Json], options: Options, tools: Sequence[Json] = ()) -> str:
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
        if self._sees:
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
    parts = [part for text in content.split(_IMAGE) for part in ({"type": "image"}, {"type": "text", "text": text})]
    return [part for part in parts[1:] if part.get("text") != ""] or parts[1:]


def read_messages(messages: object, images: list[Item] | None = None) -> list[Json]:
    """Adds their images to `images`, which is None for a model that reads only text."""
    if not isinstance(messages, list | tuple) or not messages:
        raise Refusal("messages", f"should be a list of at least one message, but is {brief(messages)}")
    return [_read_message(message, f"message {index}", images) for index, message in enumerate(messages)]


def user_texts(messages: object) -> list[str]:
    contents = (message["content"] for message in read_messages(messages, []) if message["role"] == "user")
    return [text for content in contents for text in content.split(_IMAGE)]


def _read_message(message: object, where: str, images: list[Item] | None) -> Json:
    if not isinstance(message, dict):
        raise Refusal("messages", f"{where} should be an object, but is {brief(message)}")
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        raise Refusal("messages", f"{where} has the role {brief(role)}; use one of {', '.join(_ROLES)}")
    for name in ("audio", "function_call"):
        if message.get(name):
            raise Refusal("messages", f"{where} has {name}, which is not supported")
    content = message.get("content")
    if content is None and role == "assistant":
        content = message.get("refusal") or ""
    given = {name: value for name, value in message.items() if value is not None and name != "tool_calls"}
    if calls := message.get("tool_calls"):
        given["tool_calls"] = [_read_call(call, where) for call in (calls if isinstance(calls, list) else [None])]
    return given | {"role": _ROLES[role], "content": _read_content(content, where, images)}


def _read_call(call: object, where: str) -> Json:
    match call:
        case {"function": {"name": str(name), **function}, **rest}:
            arguments: Any = function.get("arguments") or {}
            with suppress(
                ValueError, TypeError, RecursionError
            ):  # templates expect an object; a broken text is shown as it is
                arguments = json.loads(arguments)
            return {
                "id": str(rest.get("id") or ""),
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
    raise Refusal("messages", f"in {where}, tool_calls should be a list of calls that each name a function")


def _with_short_ids(message: Json) -> Json:
    def short(call_id: object) -> str:
        text = str(call_id)
        return (
            text if len(text) == 9 and text.isalnum() else hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]
        )

    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": short(call["id"])} for call in message["tool_calls"]]}
    return message | {"tool_call_id": short(message.get("tool_call_id"))} if message["role"] == "tool" else message


def _read_content(content: object, where: str, images: list[Item] | None) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise Refusal("messages", f"{where} needs content, as text or a list of parts, but has {brief(content)}")
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if images is not None and kind in ("image_url", "input_image", "image_pil"):
            images.append(_read_image(part, where))
            texts.append(_IMAGE)
            continue
        if kind not in ("text", "input_text", "output_text", "refusal"):
            reads = "text" if images is None else "text and images"
            raise Refusal("messages", f"{where} has a part of type {brief(kind)}, but this model reads only {reads}")
        text = part.get("refusal" if kind == "refusal" else "text")
        if not isinstance(text, str):
            raise Refusal("messages", f"{where} has a text part without text")
        texts.append(text if not texts or texts[-1] == _IMAGE else f"\n{text}")
    return "".join(texts)


def _read_image(part: Json, where: str) -> Item:
    image = part.get("image_pil", part.get("image_url"))
    details = image if isinstance(image, dict) else part
    if part.get("file_id") or details.get("detail") not in (None, "auto", "high"):
        raise Refusal("messages", f"{where} has an image with a file_id or a low detail, which are not supported")
    return Item((image.get("url") or None) if isinstance(image, dict) else image, part.get("uuid"))
