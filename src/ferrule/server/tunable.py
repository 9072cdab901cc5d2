"""A route that answers one chat, for which a server may have a tuned model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from starlette.requests import Request

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.server.body import Sent
from ferrule.server.exchange import B, Exchange
from ferrule.serving.job import Caller, Job

if TYPE_CHECKING:
    from ferrule.server.tuned_model import TunedModel
    from ferrule.server.tuned_request import TunedRequest


class Tunable(Exchange[B]):
    """It is a plain `Exchange` for any other model."""

    _tuned: TunedModel | None = None
    _record: TunedRequest | None = None

    async def read_body(self, request: Request) -> Json:
        content, tuned = await super().read_body(request), request.app.state.tuned
        if tuned and self.dialect.plain_name(content.get("model"), self.service) in (None, "", tuned.name):
            self._tuned = tuned
        return content

    @property
    def model_name(self) -> str:
        return self._tuned.name if self._tuned else super().model_name

    @property
    def evidence(self) -> Json:
        return {"evidence": self._record.evidence} if self._record else {}

    def adapter_for(self, model: object) -> str | None:
        return None if self._tuned else super().adapter_for(model)

    def parse(self, sent: Sent) -> list[RequestInput]:
        if not self._tuned:
            return super().parse(sent)
        from ferrule.server.tuned_request import TunedRequest  # it brings the whole pipeline with it

        record = TunedRequest(self._tuned, self.service.settings)
        if not (chats := self.chats_for_record(sent, record)):
            return []
        described, ignored = record.read(chats[0])
        sent.rest |= ignored
        self._record = record
        return [described]

    def chats_for_record(self, sent: Sent, record: TunedRequest) -> list[RequestInput]:
        record.refuse_other_replies(sent.take(["return_token_ids"]))
        return super().parse(sent)

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._record.write_record if self._record else None)
