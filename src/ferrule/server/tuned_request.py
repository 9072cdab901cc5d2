"""One request to a tuned model, in any dialect: a text in, and its record out."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from typing import cast

from pydantic import JsonValue

from ferrule.admission.chat import read_messages
from ferrule.admission.constraint_fields import ConstraintFields, read_constraint
from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import refuse_unsupported
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.core.params import SamplingParams, given_fields
from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.extraction.same_schema import difference, with_required
from ferrule.extraction.task import Task
from ferrule.server.tuned_model import TunedModel
from ferrule.serving.compound_job import CompoundJob
from ferrule.values.errors import Unparsed

KEPT_PARAMS, KEPT_OPTIONS = ("max_tokens",), ("priority", "cache_salt")
# These ask for another kind of reply, unless they have one of these values. Others are reported as ignored.
REFUSED: dict[str, tuple[object, ...]] = {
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
_AS_IT_IS: Json = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
_ANY_OBJECT = {"type": "object"}


class TunedRequest:
    def __init__(self, tuned: TunedModel, settings: Settings) -> None:
        self._tuned, self._settings = tuned, settings
        self._callers_schema: tuple[str, Json] | None = None  # with the field that it came in
        self.evidence: Json | None = None

    def refuse_other_replies(self, fields: Mapping[str, object]) -> None:
        for name, value in fields.items():
            if name in REFUSED and value not in REFUSED[name]:
                raise self._other_reply(name)

    def read(self, chat: RequestInput) -> tuple[RequestInput, Json]:
        """The input that describes the job, and the chat's fields that are ignored."""
        params, options = given_fields(chat.params), given_fields(chat.options)
        with in_callers_words(chat.spelling):
            refuse_unsupported(chat.unsupported)
            self.refuse_other_replies(params | options)
            for name, is_asked in (
                ("logprobs", chat.params.logprobs is not None),
                ("thinking", chat.needs_thought),
                ("earlier_tokens", bool(chat.earlier_tokens)),
            ):
                if is_asked:
                    raise self._other_reply(name)
            self._check_constraint(chat.constraints, self._tuned.task.schema)
            self._text = self._text_in(chat.messages)
        self._spelling = {**chat.spelling} | dict.fromkeys(
            ["text", "schema"], chat.spelling.get("messages", "messages")
        )
        described = RequestInput(
            prompt=self._text,
            params=SamplingParams(**{name: params.pop(name) for name in KEPT_PARAMS if name in params}),
            options=Options(**{name: options.pop(name) for name in KEPT_OPTIONS if name in options}),
            constraints=ConstraintFields(guided_json=self._tuned.task.schema),
        )
        return described, {
            chat.spelling.get(name, name): value
            for name, value in (params | options).items()
            if name not in REFUSED and value != _AS_IT_IS.get(name)
        }

    async def write_record(self, job: CompoundJob) -> str:
        try:
            with in_callers_words(self._spelling):
                record = await self._tuned.pipeline(job).record_of(self._text)
        except Unparsed as error:  # the text is the cause, so no client should try again
            raise Refusal(None, str(error)) from None
        job.own_warnings += [{"pointer": "#", "message": each} for each in record.warnings]
        data = cast(JsonValue, record.value)  # the schema is plain
        self.evidence = record.evidence.as_json() if record.evidence else None
        if self._callers_schema:
            param, schema = self._callers_schema
            data = with_required(data, schema, schema)
            if fault := await asyncio.to_thread(lambda: Task(schema).record.fault(data, None)):
                reason = f"is stricter than the tuned model's schema, and this record breaks it: {fault}"
                raise Refusal(self._spelling.get(param, param), reason)
        return json.dumps(data, ensure_ascii=False)

    def _check_constraint(self, fields: ConstraintFields, own: Json) -> None:
        wanted = read_constraint(fields, self._settings)
        if wanted.spec != read_constraint(ConstraintFields(), self._settings).spec and not wanted.param:
            raise self._refusal(next(iter(fields.by_param())), "cannot change how a tuned model writes")
        if not wanted.param:
            return
        given = json.loads(wanted.spec.source) if wanted.spec.kind == "json" else None
        if given == own:
            return
        if not isinstance(given, dict):
            raise self._refusal(wanted.param, f"is not the schema that {self._tuned.name} was tuned for")
        if given != _ANY_OBJECT and (where := difference(given, own)):
            reason = f"differs at {brief(where)} from the schema that {self._tuned.name} was tuned for"
            raise self._refusal(wanted.param, reason)
        self._callers_schema = wanted.param, given

    def _text_in(self, messages: object) -> str:
        read = read_messages(messages)
        if (roles := [message["role"] for message in read]) != ["user"]:
            raise Refusal(
                "messages",
                f"should be one user message with the text, since a tuned model has its own prompt, but has the roles "
                f"{brief(roles)}; {self._settings.name!r} takes a conversation",
            )
        if not (text := str(read[0]["content"])).strip():
            raise Refusal("messages", "the text is empty")
        return text

    def _other_reply(self, param: str) -> Refusal:
        return self._refusal(param, "cannot be honoured by a tuned model, which gives one record")

    def _refusal(self, param: str, reason: str) -> Refusal:
        return Refusal(param, f"{reason}; leave it out, or ask the model {self._settings.name!r}")
