"""POST /v1/responses, without stored state."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator
from copy import deepcopy
from typing import Any

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.server.dialects.openai.dialect import OpenAI
from ferrule.server.dialects.openai.responses_body import ResponsesBody
from ferrule.server.exchange import Exchange
from ferrule.serving.answer import Answer
from ferrule.serving.service import new_id

_ECHOED = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "instructions": None, "metadata": None}
_ECHOED |= dict.fromkeys(["temperature", "top_p", "max_output_tokens", "text"])
# For each kind of item with text: its id's prefix, and its content's type.
_TEXTS = {"message": ("msg", "output_text"), "reasoning": ("rs", "reasoning_text")}


class NamedEvents(OpenAI):
    def frame(self, event: Json) -> bytes:
        return f"event: {event['type']}\n".encode() + super().frame(event)


class Responses(Exchange[ResponsesBody]):
    dialect = NamedEvents()
    body_type = ResponsesBody
    id_prefix = "resp_"

    def inputs(self, body: ResponsesBody) -> list[RequestInput]:
        self._echoed = {name: body.sent.given.get(name, default) for name, default in _ECHOED.items()}
        self._items: list[Json] = []
        self._numbers = itertools.count()
        return [body.as_input()]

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
        extras = {"narrowed": job.narrowed, "token_ids": self.body.return_token_ids and answer.tokens}
        return {"usage": usage} | answer.closing_marks() | {name: value for name, value in extras.items() if value}
