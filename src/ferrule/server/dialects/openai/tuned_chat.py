"""POST /v1/chat/completions, where a server may have a tuned model: a text in, and its record out."""

from __future__ import annotations

from typing import Annotated

from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED, refuse_unsupported
from ferrule.core.errors import Refusal
from ferrule.core.params import SamplingParams
from ferrule.core.types import Json
from ferrule.server.body import Flat, Sent
from ferrule.server.dialects.openai.chat import ChatBody
from ferrule.server.dialects.openai.common import StreamOptions
from ferrule.server.dialects.openai.dialect import OpenAIBody
from ferrule.server.dialects.openai.stored_chat import StoredChat
from ferrule.server.fields import Constraints, Messages
from ferrule.server.tunable import Tunable
from ferrule.server.tuned_request import KEPT_OPTIONS, KEPT_PARAMS, REFUSED, TunedRequest
from ferrule.serving.answer import Answer


class RecordBody(OpenAIBody):
    messages: Messages
    params: Annotated[SamplingParams, Flat(only=KEPT_PARAMS)]
    options: Annotated[Options, Flat(only=KEPT_OPTIONS)]
    constraints: Constraints
    stream_options: StreamOptions | None = None


class TunedChat(Tunable[ChatBody], StoredChat):
    def chats_for_record(self, sent: Sent, record: TunedRequest) -> list[RequestInput]:
        body = RecordBody.read(sent)
        refuse_unsupported(sent.take(UNSUPPORTED))
        record.refuse_other_replies(sent.take(REFUSED))
        if sent.rest.get("temperature") == 0:
            del sent.rest["temperature"]
        if body.stream_options and not body.stream:
            raise Refusal("stream_options", "needs stream to be true")
        self.body = ChatBody.read(Sent({"messages": body.messages, "stream_options": sent.given.get("stream_options")}))
        fields: Json = {"params": body.params, "options": body.options, "constraints": body.constraints}
        return [RequestInput(messages=body.messages, spelling=sent.spelling, **fields)]

    def choice(self, answer: Answer) -> Json:
        return super().choice(answer) | (self.evidence if answer.finish else {})
