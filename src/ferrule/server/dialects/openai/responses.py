"""POST /v1/responses, without stored state."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator
from copy import deepcopy
from typing import Any

from ferrule.admission.request_input import FIELDS, RequestInput
from ferrule.core.errors import FerruleError, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.dialects.openai.common import LABELS
from ferrule.server.exchange import Exchange
from ferrule.serving.answer import Answer
from ferrule.serving.service import new_id

_ECHOED = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "instructions": None, "metadata": None}
_ECHOED |= dict.fromkeys(["temperature", "top_p", "max_output_tokens", "text"])
_HARMLESS_INCLUDES = ("reasoning.encrypted_content",)
# For each kind of item with text: its id's prefix, and its content's type.
_TEXTS = {"message": ("msg", "output_text"), "reasoning": ("rs", "reasoning_text")}


class Responses(Exchange):
    id_prefix = "resp_"
    names_its_events = True

    def inputs(self, body: Body) -> list[RequestInput]:
        self._echoed = {name: body.rest.get(name, default) for name, default in _ECHOED.items()}
        self._with_token_ids = body.take_flag("return_token_ids")
        self._items: list[Json] = []
        self._numbers = itertools.count()
        body.take("store", "stream_options", *LABELS)
        for name, harmless in (("prompt", ()), ("top_logprobs", (0,)), ("n", (1,))):
            if name in body.rest and body.take(name) not in harmless:
                raise Refusal(name, "is not supported on this route")
        if any(each not in _HARMLESS_INCLUDES for each in _listed("include", body.take("include") or [])):
            raise Refusal("include", "is not supported")
        text, reasoning = (
            _options(body, "text", "format", "verbosity"),
            _options(body, "reasoning", "effort", "summary"),
        )
        if reasoning.get("summary") not in (None, "auto"):
            raise Refusal("reasoning.summary", "is not supported; the thought itself is returned")
        body.rest |= _chat_tools(body.take("tools"), body.take("tool_choice"))
        given = {"max_tokens": body.take("max_output_tokens"), "reasoning_effort": reasoning.get("effort")}
        given["verbosity"] = text.get("verbosity")
        fields = body.take_fields(FIELDS - {"logprobs", "prompt_logprobs", "echo"})
        spelling = {
            "max_tokens": "max_output_tokens",
            "reasoning_effort": "reasoning.effort",
            "verbosity": "text.verbosity",
        }
        request_input = RequestInput(
            messages=_messages(body.take("instructions"), body.take("input")),
            fields=fields | {name: value for name, value in given.items() if value is not None},
            constraints=body.take_constraints() | ({"text.format": text["format"]} if "format" in text else {}),
            spelling=spelling | body.spelling | {"prompt": "input", "messages": "input", "multi_modal_uuids": "input"},
            on_length="error",
        )
        return [request_input]

    def whole(self) -> Json:
        *_, last = self._events_for(self.job.answers[0])
        response: Json = last["response"]
        return response

    async def events(self) -> AsyncIterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))
        async for update in self.job.updates():
            for event in self._events_for(update):
                yield event

    def failure_event(self, error: FerruleError) -> Json:
        return super().failure_event(error) | {"type": "error", "sequence_number": next(self._numbers)}

    def _events_for(self, update: Answer) -> Iterator[Json]:
        for kind, text in (("reasoning", update.parts.reasoning), ("message", update.parts.content)):
            if text:
                yield from self._add_text(kind, text)
        for call in update.parts.calls:
            if call.id:
                item = {"type": "function_call", "id": f"fc_{new_id()}", "call_id": call.id, "name": call.name}
                yield from self._open(item | {"arguments": ""})
            if call.arguments:
                self._items[-1]["arguments"] += call.arguments
                yield self._item_event("function_call_arguments.delta", delta=call.arguments)
        if update.finish:
            if not self._items:
                yield from self._add_text("message", "")
            status = {"stop": "completed", "length": "incomplete"}.get(update.finish.reason, "cancelled")
            yield from self._close("completed" if status == "completed" else "incomplete")
            yield self._event(
                "completed" if status == "completed" else "incomplete", response=self._response(status) | self._totals()
            )

    def _add_text(self, kind: str, text: str) -> Iterator[Json]:
        prefix, part_type = _TEXTS[kind]
        is_message = kind == "message"
        if not self._items or self._items[-1]["type"] != kind:
            own: Json = {"role": "assistant"} if is_message else {"summary": []}
            yield from self._open({"type": kind, "id": f"{prefix}_{new_id()}", "content": [], **own})
            part: Json = {"type": part_type, "text": ""}
            self._items[-1]["content"].append(part | {"annotations": []} if is_message else part)
            yield self._item_event("content_part.added", content_index=0, part=self._items[-1]["content"][0])
        self._items[-1]["content"][0]["text"] += text
        yield self._item_event(f"{part_type}.delta", content_index=0, delta=text, logprobs=[])

    def _open(self, item: Json) -> Iterator[Json]:
        if self._items:
            yield from self._close("completed")
        self._items.append(item | {"status": "in_progress"})
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _close(self, status: str) -> Iterator[Json]:
        item = self._items[-1]
        item["status"] = status
        if item["type"] == "function_call":
            yield self._item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        else:
            (part,) = item["content"]
            yield self._item_event(f"{part['type']}.done", content_index=0, text=part["text"], logprobs=[])
            yield self._item_event("content_part.done", content_index=0, part=part)
        yield self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _event(self, kind: str, /, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **deepcopy(fields)}

    def _item_event(self, kind: str, /, **fields: Any) -> Json:
        return self._event(kind, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _response(self, status: str) -> Json:
        return self._echoed | {
            "id": self.job.id,
            "object": "response",
            "created_at": int(self.job.created),
            "model": self.model_name,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "output": self._items,
        }

    def _totals(self) -> Json:
        job, (answer,) = self.job, self.job.answers
        thought = answer.parts.reasoning
        end = len(answer.text[: answer.text.find(thought) + len(thought)].encode())
        ends = itertools.accumulate(len(self.vocabulary.pieces[token]) for token in answer.tokens)
        usage = {
            "input_tokens": job.prompt_tokens,
            "output_tokens": job.completion_tokens,
            "total_tokens": job.prompt_tokens + job.completion_tokens,
            "input_tokens_details": {"cached_tokens": job.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": sum(each <= end for each in ends) if thought else 0},
        }
        extras = {"narrowed": job.narrowed, "token_ids": self._with_token_ids and answer.tokens}
        return {"usage": usage} | answer.closing_marks() | {name: value for name, value in extras.items() if value}


def _listed(param: str, value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Refusal(param, f"should be a list, but is {brief(value)}")
    return value


def _options(body: Body, name: str, *keys: str) -> Json:
    value = body.take(name) or {}
    if not isinstance(value, dict) or (given := Body(value).rest).keys() - {*keys}:
        raise Refusal(name, f"should be an object with no keys but {' and '.join(keys)}, but is {brief(value)}")
    return given


def _nested(tool: object) -> object:
    if not isinstance(tool, dict) or tool.get("type") != "function" or "function" in tool:
        return tool
    return {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}


def _chat_tools(tools: object, choice: object) -> Json:
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        some = [_nested(each) for each in _listed("tool_choice", choice.get("tools"))]
        choice = {"type": "allowed_tools", "allowed_tools": {"mode": choice.get("mode"), "tools": some}}
    return Body(
        {"tools": tools and [_nested(each) for each in _listed("tools", tools)], "tool_choice": _nested(choice)}
    ).rest


def _messages(instructions: object, items: object) -> list[Json]:
    messages: list[Json] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else _listed("input", items):
        match item:
            case {"type": "function_call"}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                function = {"name": item.get("name"), "arguments": item.get("arguments")}
                messages[-1].setdefault("tool_calls", []).append({"id": item.get("call_id"), "function": function})
            case {"type": "function_call_output"}:
                messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")})
            case {"type": "reasoning"}:
                pass  # chat templates leave earlier thoughts out
            case {"role": role} if item.get("type", "message") == "message":
                messages.append({"role": role, "content": item.get("content")})
            case _:
                raise Refusal("input", f"has an item that is not supported: {brief(item)}")
    return messages if instructions is None else [{"role": "system", "content": instructions}, *messages]
