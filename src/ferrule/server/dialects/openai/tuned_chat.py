"""POST /v1/chat/completions, where a server may have a tuned model: a text in, and its record out."""

from __future__ import annotations

import asyncio
import json
from dataclasses import asdict
from typing import Annotated, cast

from pydantic import JsonValue
from starlette.requests import Request

from ferrule.admission.chat import read_messages
from ferrule.admission.constraint_fields import ConstraintFields, read_constraint
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED, refuse_unsupported
from ferrule.core.errors import FerruleError, Refusal, brief, in_callers_words
from ferrule.core.params import SamplingParams
from ferrule.core.types import Json
from ferrule.server.body import Flat, Sent
from ferrule.server.dialects.openai.chat import ChatBody
from ferrule.server.dialects.openai.common import StreamOptions
from ferrule.server.dialects.openai.dialect import OpenAIBody
from ferrule.server.dialects.openai.stored_chat import StoredChat
from ferrule.server.fields import Constraints, Messages
from ferrule.server.tuned_model import TunedModel
from ferrule.serving.answer import Answer
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Caller, Job
from ferrule.tasks.extraction import Task
from ferrule.tasks.parsing import Unparsed
from ferrule.tasks.same_schema import difference, with_required

# These ask for another kind of reply, unless they have one of these values. Others are reported as ignored.
_REFUSED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "on_length": ("error",),
    "lora_path": ("",),
    **dict.fromkeys(["prompt_logprobs", "truncate_prompt_tokens"], ()),
    **dict.fromkeys(["logprobs", "top_logprobs", "echo", "continue_final_message"], (False,)),
    **dict.fromkeys(["return_token_ids", "return_token_details", "return_token_probs"], (False,)),
}
_ANY_OBJECT = {"type": "object"}


class RecordBody(OpenAIBody):
    messages: Messages
    params: Annotated[SamplingParams, Flat(only=["max_tokens"])]
    options: Annotated[Options, Flat(only=["priority", "cache_salt"])]
    constraints: Constraints
    stream_options: StreamOptions | None = None


class TunedChat(StoredChat):
    """It is a plain chat for any other model."""

    _tuned: TunedModel | None = None
    _evidence: Json | None = None
    _callers_schema: tuple[str, Json] | None = None  # with the field that it came in

    async def read_body(self, request: Request) -> Json:
        content, tuned = await super().read_body(request), request.app.state.tuned
        if tuned and content.get("model") in (None, "", tuned.name):
            self._tuned = tuned
        return content

    @property
    def model_name(self) -> str:
        return self._tuned.name if self._tuned else super().model_name

    def adapter_for(self, model: object) -> str | None:
        return None if self._tuned else super().adapter_for(model)

    def parse(self, sent: Sent) -> list[RequestInput]:
        if not self._tuned:
            return super().parse(sent)
        body, schema = RecordBody.read(sent), self._tuned.task.schema
        refuse_unsupported(sent.take(UNSUPPORTED))
        for name, value in sent.take(_REFUSED).items():
            if value not in _REFUSED[name]:
                raise self._refusal(name, "cannot be honoured by a tuned model, which gives one record")
        if sent.rest.get("temperature") == 0:
            del sent.rest["temperature"]
        if body.stream_options and not body.stream:
            raise Refusal("stream_options", "needs stream to be true")
        self._check_constraint(body.constraints, schema)
        self._text = self._text_in(body.messages)
        self.body = ChatBody.read(Sent({"messages": body.messages, "stream_options": sent.given.get("stream_options")}))
        self._spelling = sent.spelling | {"text": "messages", "schema": "messages"}
        constraints = ConstraintFields(guided_json=schema)
        return [RequestInput(prompt=self._text, params=body.params, options=body.options, constraints=constraints)]

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._write_record if self._tuned else None)

    def choice(self, answer: Answer) -> Json:
        return super().choice(answer) | ({"evidence": self._evidence} if self._tuned and answer.finish else {})

    async def _write_record(self, job: CompoundJob) -> str:
        assert self._tuned
        try:
            with in_callers_words(self._spelling):
                record = await self._tuned.extract(job, self._text)
        except Unparsed as error:  # the text is the cause, so no client should try again
            raise Refusal(None, str(error)) from None
        data = cast(JsonValue, record.value)  # the schema is plain
        self._evidence = asdict(record.evidence) if record.evidence else None
        if self._callers_schema:
            param, schema = self._callers_schema
            data = with_required(data, schema, schema)
            if fault := await asyncio.to_thread(lambda: Task(schema).record.fault(data, None)):
                raise Refusal(param, f"is stricter than the tuned model's schema, and this record breaks it: {fault}")
        return json.dumps(data, ensure_ascii=False)

    def _check_constraint(self, fields: ConstraintFields, own: Json) -> None:
        wanted = read_constraint(fields, self.service.settings)
        if wanted.spec != read_constraint(ConstraintFields(), self.service.settings).spec and not wanted.param:
            raise self._refusal(next(iter(fields.by_param())), "cannot change how a tuned model writes")
        if not wanted.param:
            return
        given = json.loads(wanted.spec.source) if wanted.spec.kind == "json" else None
        if given == own:
            return
        if not isinstance(given, dict):
            raise self._refusal(wanted.param, f"is not the schema that {self.model_name} was tuned for")
        if given != _ANY_OBJECT and (where := difference(given, own)):
            reason = f"differs at {brief(where)} from the schema that {self.model_name} was tuned for"
            raise self._refusal(wanted.param, reason)
        self._callers_schema = wanted.param, given

    def _text_in(self, messages: object) -> str:
        read = read_messages(messages)
        if (roles := [message["role"] for message in read]) != ["user"]:
            raise Refusal(
                "messages",
                f"should be one user message with the text, since a tuned model has its own prompt, but has the roles "
                f"{brief(roles)}; {self.service.settings.name!r} takes a conversation",
            )
        if not (text := str(read[0]["content"])).strip():
            raise Refusal("messages", "the text is empty")
        return text

    def _refusal(self, param: str, reason: str) -> Refusal:
        return Refusal(param, f"{reason}; leave it out, or ask the model {self.service.settings.name!r}")
