"""POST /v1/chat/completions"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ferrule.admission.chat import read_messages
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.params import with_fields
from ferrule.core.types import Json
from ferrule.model.parser import Call, Parts
from ferrule.server.dialects.openai.common import ChoicesBody, ChoicesExchange
from ferrule.server.fields import Messages
from ferrule.serving.answer import Answer
from ferrule.serving.reports import logprob_entry, tool_call


class ChatBody(ChoicesBody):
    messages: Messages
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=-1)] = 0
    include_reasoning: bool = True


class Chat(ChoicesExchange[ChatBody]):
    body_type = ChatBody
    id_prefix = "chatcmpl-"
    whole_kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def inputs(self, body: ChatBody) -> list[RequestInput]:
        template = self.template(body)
        if body.top_logprobs and not body.logprobs:
            raise Refusal("top_logprobs", "needs logprobs to be true")
        params = with_fields(body.params, logprobs=body.top_logprobs) if body.logprobs else body.params
        spelling = {**template.spelling, "prompt": "messages", "logprobs": "top_logprobs"}
        return [replace(template, messages=body.messages, params=params, spelling=spelling)]

    def whole(self) -> Json:
        choices = [self._choice(answer) | {"message": self._message(answer.parts)} for answer in self.job.answers]
        details = self.prompt_details(self.job.answers[0])
        return self.envelope(self.whole_kind, choices) | details | {"usage": self.usage()}

    def chunks_for(self, update: Answer, first: bool) -> list[Json]:
        chunks = []
        if first:
            opening = self.choice(Answer(index=update.index, prompt_index=0))
            opening["delta"] = {"role": "assistant", "content": self._echoed()}
            chunks.append(self.envelope(self.chunk_kind, [opening]) | self.prompt_details(update))
        delta = self._reasoning(update.parts) | ({"content": update.parts.content} if update.parts.content else {})
        if update.parts.calls:
            delta["tool_calls"] = [_call_delta(call) for call in update.parts.calls]
        return [*chunks, self.envelope(self.chunk_kind, [self._choice(update) | {"delta": delta}])]

    def _message(self, parts: Parts) -> Json:
        content = self._echoed() + parts.content
        message = {"role": "assistant", "content": content or (None if parts.calls else "")} | self._reasoning(parts)
        return message | ({"tool_calls": [tool_call(call) for call in parts.calls]} if parts.calls else {})

    def _reasoning(self, parts: Parts) -> Json:
        shown = parts.reasoning and self.body.include_reasoning
        return {"reasoning": parts.reasoning, "reasoning_content": parts.reasoning} if shown else {}

    def _echoed(self) -> str:
        if not self.body.options.echo or not self.job.requests:
            return ""
        last = read_messages(self.body.messages, [])[-1]
        return str(last["content"]) if last["role"] == "assistant" else ""

    def _choice(self, answer: Answer) -> Json:
        entries = [logprob_entry(score, self.vocabulary, self.token_name) for score in answer.scores]
        return self.choice(answer) | {"logprobs": {"content": entries} if self.body.logprobs else None}


def _call_delta(call: Call) -> Json:
    return {"index": call.index} | (tool_call(call) if call.id else {"function": {"arguments": call.arguments}})
