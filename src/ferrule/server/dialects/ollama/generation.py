"""POST /api/chat and /api/generate"""

from __future__ import annotations

import json
import time
from abc import abstractmethod
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, SkipValidation

from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED, refuse_unsupported
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import SamplingParams, TokenIds, expecting, given_fields, with_fields
from ferrule.core.types import Json
from ferrule.model.parser import Call, Parts
from ferrule.server.body import Flat
from ferrule.server.dialects.ollama.dialect import OLLAMA, nanoseconds, timestamp, totals
from ferrule.server.dialects.ollama.history import chat_messages, chat_tools, image_urls, with_images
from ferrule.server.dialects.ollama.options import SPELLING, SamplingOptions
from ferrule.server.exchange import ExchangeBody
from ferrule.server.fields import Constraints, Messages
from ferrule.server.tunable import Tunable
from ferrule.serving.answer import Answer
from ferrule.serving.reports import logprob_entry, prompt_ids

# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["template", "suffix"], ("",)),
    **dict.fromkeys(["truncate", "shift"], (False,)),  # both would drop a part of the prompt
    **dict.fromkeys(["width", "height", "steps"], (0,)),
}
_OPTIONS = ["priority", "cache_salt", "lora_path", "data_parallel_rank", "chat_template_kwargs", "quote_from"]
_OPTIONS += ["locale"]
_SPELLING = SPELLING | {
    "thinking": "think",
    "reasoning_effort": "think",
    "text.format": "format",
    "tools or text.format": "tools or format",
    "earlier_tokens": "context",
}
_AT_ONCE = (0, "0", "0s", "0m", "0h")

Think = Annotated[
    bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"], expecting("true, false or a level such as low")
]


class WritingBody(ExchangeBody):
    stream: bool = True
    format: SkipValidation[Literal["", "json"] | Json | None] = None
    options: SamplingOptions
    think: Think | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0)] = 0
    keep_alive: Annotated[float | str, expecting("seconds or a duration")] | None = None
    return_token_ids: bool = False
    params: Annotated[SamplingParams, Flat(only=["on_length", "thinking_token_budget"])]
    own_options: Annotated[Options, Flat(only=_OPTIONS)]
    constraints: Constraints


class ChatBody(WritingBody):
    messages: Messages | None = None
    tools: SkipValidation[list[Json] | None] = None
    tool_options: Annotated[Options, Flat(only=["tool_choice", "parallel_tool_calls"])]


class GenerateBody(WritingBody):
    prompt: str = ""
    system: str = ""
    images: SkipValidation[list[str] | None] = None
    raw: bool = False
    context: Annotated[TokenIds, expecting("a list of token ids")] = Field(default=[])


W = TypeVar("W", bound=WritingBody)


class Writing(Tunable[W]):
    dialect = OLLAMA
    streams_by_default = True
    cut_answers = "none"

    @abstractmethod
    def with_prompt(self, template: RequestInput, body: W) -> RequestInput | None:
        """None if there is no prompt, which is how programs have a model loaded."""

    @abstractmethod
    def written(self, parts: Parts) -> Json: ...

    def inputs(self, body: W) -> list[RequestInput]:
        request_input = self.with_prompt(self._template(body), body)
        body.options.report_rest(body.sent)
        if body.keep_alive in _AT_ONCE:
            if request_input is None:
                raise Refusal("keep_alive", "cannot unload the model; stop the server to free its memory")
            body.sent.leave("keep_alive")
        return [request_input] if request_input else []

    def _template(self, body: W) -> RequestInput:
        """An input that lacks only its prompt."""
        refuse_unsupported(body.sent.take(_UNSUPPORTED), _UNSUPPORTED)
        if body.top_logprobs and not body.logprobs:
            raise Refusal("top_logprobs", "needs logprobs to be true")
        params = body.options.applied_to(body.params, self.service.model.runner.context_length)
        options, spelling = body.own_options, _SPELLING | body.sent.spelling
        if isinstance(body.think, str):
            options = with_fields(options, reasoning_effort=body.think)
        elif body.think is not None:
            variables = {"enable_thinking": body.think} | options.chat_template_kwargs
            options = with_fields(options, chat_template_kwargs=variables)
        constraints = body.constraints
        if body.format not in (None, ""):
            constraints = with_fields(constraints, text_format=_response_format(body.format))
        return RequestInput(
            params=with_fields(params, logprobs=body.top_logprobs) if body.logprobs else params,
            options=options,
            constraints=constraints,
            unsupported=body.sent.take(UNSUPPORTED),
            needs_thought=body.think is True,
            spelling=spelling | ({"logprobs": "top_logprobs"} if body.top_logprobs else {}),
            lowers_max_tokens=True,
            penalty_window=body.options.penalty_window,
        )

    def whole(self) -> Json:
        if not self.job.answers:
            return self._line(Parts()) | {"done": True, "done_reason": "load"}
        (answer,) = self.job.answers
        return self._line(answer.parts) | self._logprobs(answer) | self.ending(answer)

    async def events(self) -> AsyncIterator[Json]:
        async for update in self.job.updates():
            # A call comes whole, and only once it has passed the final check.
            parts = replace(update.parts, calls=self.job.answers[0].parts.calls if update.finish else [])
            if parts != Parts() or update.scores:
                yield self._line(parts) | self._logprobs(update)
        yield self._line(Parts()) | self.ending(self.job.answers[0]) if self.job.answers else self.whole()

    def ending(self, answer: Answer) -> Json:
        assert answer.finish
        phases = answer.phases(self.job.arrived)
        extras = self.job.schema_notes() | {"token_ids": self.body.return_token_ids and answer.tokens}
        return {
            "done": True,
            "done_reason": answer.finish.reason,
            **totals(self.job),
            # Programs divide by these two.
            "prompt_eval_duration": max(1, nanoseconds(phases.get("prefill", 0))),
            "eval_duration": max(1, nanoseconds(phases.get("decode", 0))),
            "eval_count": self.job.completion_tokens,
            **answer.closing_marks(),
            **self.evidence,
            **{name: value for name, value in extras.items() if value},
        }

    def _line(self, parts: Parts) -> Json:
        return {"model": self.model_name, "created_at": timestamp(time.time()), **self.written(parts), "done": False}

    def _logprobs(self, answer: Answer) -> Json:
        entries = [logprob_entry(score, self.vocabulary, self.vocabulary.token_text) for score in answer.scores]
        return {"logprobs": entries} if entries else {}


class Chat(Writing[ChatBody]):
    body_type = ChatBody

    def with_prompt(self, template: RequestInput, body: ChatBody) -> RequestInput | None:
        if body.messages in (None, []):
            return None
        messages, fields = chat_messages(body.messages), given_fields(body.tool_options)
        if body.tools is not None:
            fields["tools"] = chat_tools(body.tools)
        match messages:
            case [*_, {"role": "assistant", **last}] if not last.get("tool_calls"):
                fields["continue_final_message"] = True
        spelling = dict.fromkeys(["prompt", "multi_modal_data", "continue_final_message"], "messages")
        options = with_fields(template.options, **fields)
        return replace(template, messages=messages, options=options, spelling={**template.spelling, **spelling})

    def written(self, parts: Parts) -> Json:
        message: Json = {"role": "assistant", "content": parts.content} | _thinking(parts)
        return {"message": message | ({"tool_calls": list(map(_tool_call, parts.calls))} if parts.calls else {})}


class Generate(Writing[GenerateBody]):
    body_type = GenerateBody

    def with_prompt(self, template: RequestInput, body: GenerateBody) -> RequestInput | None:
        if not (body.prompt or body.images):
            return None
        self._refuse_beside_raw(body)
        spelling = {**template.spelling, "messages": "prompt", "multi_modal_data": "images"}
        template = replace(template, earlier_tokens=body.context, spelling=spelling)
        if body.raw or not (self.service.model.chat_template or body.system or self._tuned):
            media = {"image": image_urls("images", body.images)} if body.images else None
            return replace(template, prompt=body.prompt, media=media)
        if body.images and not self.service.model.runner.abilities.vision:
            raise Refusal("images", "cannot be read, since this model reads only text")
        messages: list[Any] = [{"role": "system", "content": body.system}] if body.system else []
        messages.append({"role": "user", "content": with_images("images", body.prompt, body.images)})
        return replace(template, messages=messages)

    def _refuse_beside_raw(self, body: GenerateBody) -> None:
        if body.raw and self._tuned:
            raise Refusal("raw", "cannot be honoured by a tuned model, which has its own prompt")
        if body.raw and (body.system or body.context):
            raise Refusal("system" if body.system else "context", "cannot be combined with raw")

    def written(self, parts: Parts) -> Json:
        return {"response": parts.content} | _thinking(parts)

    def ending(self, answer: Answer) -> Json:
        can_go_on = self.job.requests and not (self.body.raw or self.body.images or self.job.requests[0].source)
        return super().ending(answer) | ({"context": prompt_ids(self.job, 0) + answer.tokens} if can_go_on else {})


def _response_format(given: object) -> Json:
    if given == "json":
        return {"type": "json_object"}
    if not isinstance(given, dict):
        raise Refusal("format", f"should be 'json' or a JSON Schema, but is {brief(given)}")
    return {"type": "json_schema", "schema": given}


def _thinking(parts: Parts) -> Json:
    return {"thinking": parts.reasoning} if parts.reasoning else {}


def _tool_call(call: Call) -> Json:
    function = {"index": call.index, "name": call.name, "arguments": json.loads(call.arguments)}
    return {"id": call.id, "function": function}
