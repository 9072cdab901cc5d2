"""POST /v1/messages and /v1/messages/count_tokens"""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import NotFound, Refusal, brief, in_callers_words
from ferrule.core.types import Json
from ferrule.model.parser import Call, Parts
from ferrule.server.dialects.anthropic.body import MessagesBody
from ferrule.server.dialects.anthropic.dialect import ANTHROPIC
from ferrule.server.exchange import require_model
from ferrule.server.owners import owner_of
from ferrule.server.tunable import Tunable
from ferrule.server.wire import json_response
from ferrule.serving.answer import Answer
from ferrule.serving.reports import reasoning_tokens
from ferrule.serving.service import Service

_SIGNATURE = "unsigned"  # some clients drop a thought that has none


class Messages(Tunable[MessagesBody]):
    dialect = ANTHROPIC
    body_type = MessagesBody
    id_prefix = "msg_"
    cut_answers = "none"

    def inputs(self, body: MessagesBody) -> list[RequestInput]:
        self._index, self._open_type = -1, ""  # of the stream's last block
        return [body.as_input()]

    def whole(self) -> Json:
        (answer,) = self.job.answers
        parts = answer.parts
        blocks = [_thinking_block(self._shown_thought(parts), _SIGNATURE)] if parts.reasoning else []
        if parts.content:
            blocks.append({"type": "text", "text": parts.content})
        blocks += [_tool_block(call, json.loads(call.arguments)) for call in parts.calls]
        return self._message(blocks) | self._stop(answer) | self._extras(answer)

    async def events(self) -> AsyncIterator[Json]:
        yield {"type": "message_start", "message": self._message([])}
        async for update in self.job.updates():
            for event in self._block_events(update.parts):
                yield event
        for event in self._close():
            yield event
        (answer,) = self.job.answers
        yield {"type": "message_delta", "delta": self._stop(answer), "usage": self._usage()} | self._extras(answer)
        yield {"type": "message_stop"}

    def _block_events(self, parts: Parts) -> Iterator[Json]:
        if parts.reasoning and self._open_type != "thinking":
            yield from self._open(_thinking_block("", ""))
        if thought := self._shown_thought(parts):
            yield self._delta("thinking_delta", thinking=thought)
        if parts.content:
            if self._open_type != "text":
                yield from self._open({"type": "text", "text": ""})
            yield self._delta("text_delta", text=parts.content)
        for call in parts.calls:
            if call.id:
                yield from self._open(_tool_block(call, {}))
            if call.arguments:
                yield self._delta("input_json_delta", partial_json=call.arguments)

    def _open(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        self._index, self._open_type = self._index + 1, block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _close(self) -> Iterator[Json]:
        if self._open_type == "thinking":
            yield self._delta("signature_delta", signature=_SIGNATURE)
        if self._open_type:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, kind: str, **fields: Any) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": {"type": kind, **fields}}

    def _shown_thought(self, parts: Parts) -> str:
        return "" if self.body.thinking.display == "omitted" else parts.reasoning

    def _message(self, blocks: list[Json]) -> Json:
        head = {"id": self.job.id, "type": "message", "role": "assistant", "model": self.model_name}
        return head | {"content": blocks, "stop_reason": None, "stop_sequence": None, "usage": self._usage()}

    def _usage(self) -> Json:
        """The three counts of input add up to the prompt."""
        job = self.job
        return {
            "input_tokens": job.prompt_tokens - job.cached_tokens,
            "cache_read_input_tokens": job.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": job.completion_tokens,
            "output_tokens_details": {"thinking_tokens": reasoning_tokens(job, self.vocabulary)},
        }

    def _stop(self, answer: Answer) -> Json:
        assert answer.finish
        reason: str = answer.finish.reason
        matched = answer.finish.matched if isinstance(answer.finish.matched, str) else None
        if reason == "length":
            has_all_its_room = self.job.requests[0].sampling.max_tokens == self.body.params.max_tokens
            reason = "max_tokens" if has_all_its_room else "model_context_window_exceeded"
        elif reason == "stop":
            reason = "tool_use" if answer.parts.calls else "stop_sequence" if matched else "end_turn"
        return {"stop_reason": reason, "stop_sequence": matched}

    def _extras(self, answer: Answer) -> Json:
        extras = self.job.schema_notes() | {"token_ids": self.body.return_token_ids and answer.tokens}
        return answer.closing_marks() | self.evidence | {name: value for name, value in extras.items() if value}


def _thinking_block(text: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": signature}


def _tool_block(call: Call, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


async def count_tokens(request: Request, body: MessagesBody) -> Response:
    service: Service = request.app.state.service
    if service.tuned_name and body.model == service.tuned_name:
        raise Refusal("model", f"is tuned, and writes its own prompts; to count a text, ask {service.settings.name!r}")
    service.gate.adapters.find(require_model(service, body.model))
    chat = replace(body.as_input(), owner=owner_of(request))
    with in_callers_words(chat.spelling):
        return json_response({"input_tokens": len(await service.gate.tokenize(chat))})


async def refuse_batches(request: Request) -> Response:
    raise NotFound(None, f"{brief(request.url.path)} is not served; send a batch to /v1/batches, with OpenAI's client.")
