"""POST /v1/responses"""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Iterator
from copy import deepcopy
from typing import Any

from starlette.requests import Request

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.model.parser import Call
from ferrule.server.dialects.openai.dialect import OpenAI
from ferrule.server.dialects.openai.keeping import AwaitedJson
from ferrule.server.dialects.openai.responses_body import ResponsesBody, input_items
from ferrule.server.dialects.openai.responses_history import with_history
from ferrule.server.exchange import Exchange
from ferrule.server.sites import stored_data
from ferrule.server.storage import responses
from ferrule.serving.answer import Answer
from ferrule.serving.reports import reasoning_tokens
from ferrule.serving.service import new_id

_ECHOED = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "instructions": None, "metadata": None}
_ECHOED |= dict.fromkeys(["temperature", "top_p", "max_output_tokens", "text", "reasoning"]) | {
    "truncation": "disabled"
}
# For each kind of item with text: its id's prefix, and its content's type.
_TEXTS = {"message": ("msg", "output_text"), "reasoning": ("rs", "reasoning_text")}
# For each kind of call: its id's prefix, and the field with what the model wrote.
_CALLS = {"function_call": ("fc", "arguments"), "custom_tool_call": ("ctc", "input")}


class NamedEvents(OpenAI):
    def frame(self, event: Json) -> bytes:
        return f"event: {event['type']}\n".encode() + super().frame(event)

    def error_event(self, error: FerruleError, request_id: str, number: int) -> Json:
        """Clients read its code as text, some beside `error` and some within it."""
        body = self.error_body(error, request_id)
        code = {"code": "invalid_prompt" if error.status < 500 else "server_error"}
        return body | code | {"error": body["error"] | code, "type": "error", "sequence_number": number}


NAMED_EVENTS = NamedEvents()


class Responses(Exchange[ResponsesBody]):
    dialect = NAMED_EVENTS
    body_type = ResponsesBody
    id_prefix = "resp_"

    async def read_body(self, request: Request) -> Json:
        content = await super().read_body(request)
        self._request = request
        self._previous_id = content.get("previous_response_id")
        return await with_history(request, content)

    def inputs(self, body: ResponsesBody) -> list[RequestInput]:
        self._echoed = {name: body.sent.given.get(name, default) for name, default in _ECHOED.items()}
        stores = body.store is True and self._request.app.state.data_folder.is_on
        self._echoed |= {"previous_response_id": self._previous_id, "store": stores}
        self._gives_summary = bool(body.reasoning.summary or body.reasoning.generate_summary)
        self._items: list[Json] = []
        self._numbers = itertools.count()
        request_input = body.as_input()
        if body.store and not self._echoed["store"]:
            body.sent.leave("store")
        return [request_input]

    def whole(self) -> AwaitedJson:
        list(self._events_for(self.job.answers[0]))
        return AwaitedJson(self._finished)

    async def events(self) -> AsyncIterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))
        try:
            async for update in self.job.updates():
                for event in self._events_for(update):
                    yield event
        except FerruleError as error:
            yield (event := NAMED_EVENTS.error_event(error, self.job.id, next(self._numbers)))
            failure = {name: event[name] for name in ("code", "message")}
            # The part of an answer that has failed is not one to use.
            yield self._event(
                "failed", response=self._response("failed") | {"error": failure, "output": [], "store": False}
            )
        else:
            response = await self._finished()
            yield self._event("completed" if response["status"] == "completed" else "incomplete", response=response)

    async def _finished(self) -> Json:
        """Clients ask for storage unawares, so an answer that cannot be stored is still given, and says so."""
        response = self._response(self._status) | self._totals()
        try:
            if response["store"]:
                folder, owner = stored_data(self._request)
                await folder.run(responses.add, owner, response, input_items(self.body.input))
        except FerruleError as error:
            return response | {"store": False, "store_error": str(error)}
        return response

    def _events_for(self, update: Answer) -> Iterator[Json]:
        for kind, text in (("reasoning", update.parts.reasoning), ("message", update.parts.content)):
            if text:
                yield from self._add_text(kind, text)
        for call in update.parts.calls:
            yield from self._add_call(call)
        if update.finish:
            if not self._items:
                yield from self._add_text("message", "")
            self._status = {"stop": "completed", "length": "incomplete"}.get(update.finish.reason, "cancelled")
            yield from self._close("completed" if self._status == "completed" else "incomplete")

    def _add_call(self, call: Call) -> Iterator[Json]:
        kind = "custom_tool_call" if call.is_custom else "function_call"
        prefix, field = _CALLS[kind]
        if call.id:
            item = {"type": kind, "id": f"{prefix}_{new_id()}", "call_id": call.id, "name": call.name}
            yield from self._open(item | {field: ""})
        if text := call.custom_input if call.is_custom else call.arguments:
            self._items[-1][field] += text
            yield self._item_event(f"{kind}_{field}.delta", delta=text)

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
        if self._gives_summary and not is_message:
            yield from self._add_summary(text)

    def _add_summary(self, text: str) -> Iterator[Json]:
        """Many clients show only the summary. Nothing has to be hidden here, so it is the thought itself."""
        if not (summary := self._items[-1]["summary"]):
            summary.append({"type": "summary_text", "text": ""})
            yield self._item_event("reasoning_summary_part.added", summary_index=0, part=summary[0])
        summary[0]["text"] += text
        yield self._item_event("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _open(self, item: Json) -> Iterator[Json]:
        if self._items:
            yield from self._close("completed")
        self._items.append(item | {"status": "in_progress"})
        yield self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])

    def _close(self, status: str) -> Iterator[Json]:
        item = self._items[-1]
        item["status"] = status
        for part in item.get("summary", ()):
            yield self._item_event("reasoning_summary_text.done", summary_index=0, text=part["text"])
            yield self._item_event("reasoning_summary_part.done", summary_index=0, part=part)
        if item["type"] in _CALLS:
            _, field = _CALLS[item["type"]]
            yield self._item_event(f"{item['type']}_{field}.done", name=item["name"], **{field: item[field]})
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
        usage = {
            "input_tokens": job.prompt_tokens,
            "output_tokens": job.completion_tokens,
            "total_tokens": job.prompt_tokens + job.completion_tokens,
            "input_tokens_details": {"cached_tokens": job.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": reasoning_tokens(job, self.vocabulary)},
        }
        extras = job.schema_notes() | {"token_ids": self.body.return_token_ids and answer.tokens}
        return {"usage": usage} | answer.closing_marks() | {name: value for name, value in extras.items() if value}
