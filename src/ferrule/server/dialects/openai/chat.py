"""POST /v1/chat/completions"""

from __future__ import annotations

from ferrule.admission.chat import read_messages
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.output import Score
from ferrule.core.types import Json
from ferrule.model.parser import Call, Parts
from ferrule.server.body import Body
from ferrule.server.dialects.openai.common import ChoicesExchange
from ferrule.serving.answer import Answer
from ferrule.serving.reports import tool_call


class Chat(ChoicesExchange):
    id_prefix = "chatcmpl-"
    whole_kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def inputs(self, body: Body) -> list[RequestInput]:
        self.read_presentation(body)
        messages, self._scored, alternatives = (
            body.take("messages"),
            body.take_flag("logprobs"),
            body.take("top_logprobs"),
        )
        if messages is None:
            raise Refusal("messages", "is required")
        if alternatives and not self._scored:
            raise Refusal("top_logprobs", "needs logprobs to be true")
        fields = body.take_fields() | (
            {"logprobs": 0 if alternatives is None else alternatives} if self._scored else {}
        )
        self._shows_reasoning = body.take_flag("include_reasoning", default=True)
        spelling = body.spelling | {"prompt": "messages", "logprobs": "top_logprobs"}
        return [RequestInput(messages=messages, fields=fields, constraints=body.take_constraints(), spelling=spelling)]

    def whole(self) -> Json:
        choices = [self._choice(answer) | {"message": self._message(answer.parts)} for answer in self.job.answers]
        details = self.prompt_details(self.job.answers[0])
        return self.envelope(self.whole_kind, choices) | details | {"usage": self.job.usage()}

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
        shown = parts.reasoning and self._shows_reasoning
        return {"reasoning": parts.reasoning, "reasoning_content": parts.reasoning} if shown else {}

    def _echoed(self) -> str:
        request_input = self.job.inputs[0]
        if not request_input.fields.get("echo") or not self.job.requests:
            return ""
        last = read_messages(request_input.messages, [])[-1]
        return str(last["content"]) if last["role"] == "assistant" else ""

    def _choice(self, answer: Answer) -> Json:
        logprobs = {"content": [self._logprobs(score) for score in answer.scores]} if self._scored else None
        return self.choice(answer) | {"logprobs": logprobs}

    def _logprobs(self, score: Score) -> Json:
        def entry(token: int, logprob: float) -> Json:
            return {"token": self.token_name(token), "logprob": logprob, "bytes": list(self.vocabulary.pieces[token])}

        top = map(entry, score.top_tokens.tolist(), score.top_logprobs.tolist())
        return entry(score.token, score.logprob) | {"top_logprobs": list(top)}


def _call_delta(call: Call) -> Json:
    return {"index": call.index} | (tool_call(call) if call.id else {"function": {"arguments": call.arguments}})
