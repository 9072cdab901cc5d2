"""One request to a route that generates: from its body to its last event."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import ClassVar, Generic, TypeVar
from urllib.parse import quote

from pydantic import SkipValidation
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.admission.request_input import RequestInput
from ferrule.admission.unsupported import refuse_stray_constraint
from ferrule.core.errors import FerruleError, NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.body import Body, Sent
from ferrule.server.dialect import Dialect
from ferrule.server.estimate import SCOPE_KEY, estimate_cost
from ferrule.server.fields import checked_id
from ferrule.server.owners import NOBODY, owner_of
from ferrule.server.wire import json_response, read_json, unless_disconnected
from ferrule.serving.job import Caller, Cause, CutAnswers, Job
from ferrule.serving.service import Service, new_id

_SCORES_RENDERED_INLINE = 200
_VALUES_RENDERED_INLINE = 4096
# A header wins over the body.
_HEADER_FIELDS = {"x-vllm-priority": "priority", "x-data-parallel-rank": "data_parallel_rank"}


def require_model(service: Service, name: object) -> str | None:
    """Returns the adapter that the name asks for, if any."""
    own = service.settings.name
    if service.tuned_name and name == service.tuned_name:
        raise Refusal("model", f"is tuned, and answers at routes such as /v1/chat/completions; here, ask {own!r}")
    if isinstance(name, str) and name in service.gate.adapters.named:
        return name
    if isinstance(name, str) and name.startswith(f"{own}:"):
        return name.removeprefix(f"{own}:")
    if name not in (None, "", own):
        served = " and ".join(repr(each) for each in (service.tuned_name, own) if each)
        raise NotFound("model", f"does not exist: {brief(name)}; this server has {served}")
    return None


class ExchangeBody(Body):
    """The exchange reads these before the rest, so that even a refusal is logged under the caller's id."""

    model: str | None = None
    stream: bool = False
    request_id: SkipValidation[str | None] = None


B = TypeVar("B", bound=ExchangeBody)


class Exchange(ABC, Generic[B]):
    """A route names its dialect and its body's type, turns a body into inputs, and renders the job."""

    dialect: ClassVar[Dialect]
    body_type: type[B]
    id_prefix: ClassVar[str] = ""
    streams_by_default: ClassVar[bool] = False
    cut_answers: ClassVar[CutAnswers] = "free"
    job: Job
    body: B

    def __init__(self, service: Service, owner: str = NOBODY) -> None:
        self.service, self.owner = service, owner
        self.vocabulary = service.model.vocabulary
        self.stream = False
        self._id, self._given_id = self.id_prefix + new_id(), ""
        self._reply_headers: dict[str, str] = {}

    @abstractmethod
    def inputs(self, body: B) -> list[RequestInput]: ...

    @abstractmethod
    def whole(self) -> object: ...

    @abstractmethod
    def events(self) -> AsyncIterator[Json]: ...

    async def read_body(self, request: Request) -> Json:
        return await read_json(request)

    @property
    def model_name(self) -> str:
        adapter = self.job.requests[0].adapter if self.job.requests else None
        return adapter.name if adapter else self.service.settings.name

    def failure_event(self, error: FerruleError) -> Json:
        return self.dialect.error_body(error, self.job.id)

    @classmethod
    async def serve(cls, request: Request) -> ASGIApp:
        exchange, content, error = cls(request.app.state.service, owner_of(request)), Json(), None
        try:
            exchange._name_by("X-Request-Id", request.headers.get("x-request-id") or None, cls.id_prefix)
            content = await exchange.read_body(request)
            if request.scope.get(SCOPE_KEY):
                inputs = exchange._read({}, sent := Sent(content))
                sent.raise_fault()
                return json_response(await estimate_cost(exchange.service, inputs, exchange.owner))
        except FerruleError as refusal:
            if request.scope.get(SCOPE_KEY):
                return Response(status_code=refusal.status)
            error = refusal
        exchange.begin(content, request.headers, request.url.path, getattr(request.state, "body_bytes", 0), error)
        return exchange

    def begin(
        self,
        content: Json,
        headers: Mapping[str, str],
        route: str = "",
        size: int = 0,
        error: FerruleError | None = None,
    ) -> None:
        """Starts the job, which only reports the error if there is one."""
        inputs, sent = [], Sent(content)
        try:
            inputs = [] if error else self._read(headers, sent)
        except FerruleError as refusal:
            error = refusal
        error = sent.faults[0] if sent.faults else error  # a later refusal may only follow from it
        caller = Caller(
            id=self._id,
            given_id=self._given_id,
            owner=self.owner,
            stream=self.stream,
            cut_answers=self.cut_answers,
            route=route,
            headers=headers,
            body=content,
            size=size,
        )
        shown_id = quote(self._given_id or self._id, safe="/:=@+,;")
        self._reply_headers |= dict.fromkeys(self.dialect.id_headers, shown_id)
        self.job = self.start(caller, inputs, error)

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error)

    def adapter_for(self, model: object) -> str | None:
        return require_model(self.service, self.dialect.plain_name(model, self.service))

    def _name_by(self, param: str, value: object, prefix: str) -> None:
        if value is not None and not self._given_id:
            self._given_id = checked_id(param, value)
            self._id = prefix + self._given_id

    def _read(self, headers: Mapping[str, str], sent: Sent) -> list[RequestInput]:
        self._name_by("request_id", sent.rest.get("request_id"), self.id_prefix)
        if not isinstance(sent.rest.get("rid"), list):
            self._name_by("rid", sent.rest.pop("rid", None), "")
        self.stream = sent.rest.get("stream", self.streams_by_default) is True
        for header, name in _HEADER_FIELDS.items():
            if header in headers:
                sent.rest[name] = headers[header]
                with suppress(ValueError):  # the body's type refuses what is not a number
                    sent.rest[name] = int(headers[header])
        if adapter := self.adapter_for(sent.rest.get("model")):
            sent.rest["lora_path"] = adapter
        inputs = self.parse(sent)
        if inputs and inputs[0].task == "generate":
            refuse_stray_constraint(sent.rest)
            self._report_idle_effort(inputs[0], sent)
        self._reply_headers |= sent.ignored_header()
        return inputs

    def _report_idle_effort(self, request_input: RequestInput, sent: Sent) -> None:
        effort = request_input.options.reasoning_effort
        if effort not in (None, "none") and not self.service.gate.prompts.template.traits.thought_format:
            sent.rest[request_input.spelling.get("reasoning_effort", "reasoning_effort")] = effort

    def parse(self, sent: Sent) -> list[RequestInput]:
        self.body = self.body_type.read(sent)
        return self.inputs(self.body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await unless_disconnected(self._respond(scope, receive, send), receive)
        finally:
            self.job.abort(Cause.DISCONNECT)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await (self.job.admitted() if self.stream else self.job.result())
        except FerruleError as error:
            return await self.dialect.error_response(error, self._reply_headers, self.job.id)(scope, receive, send)
        if self.stream:
            return await self._send_events(send)
        whole = await asyncio.to_thread(self.whole) if self.renders_slowly() else self.whole()
        response = whole if isinstance(whole, Response) else json_response(whole)
        response.headers.update(self._reply_headers)
        return await response(scope, receive, send)

    def renders_slowly(self) -> bool:
        answers = self.job.answers
        scores = sum(len(each.scores) + len(each.prompt_scores) for each in answers)
        values = sum(each.pooled.size for each in answers if each.pooled is not None)
        return scores > _SCORES_RENDERED_INLINE or values > _VALUES_RENDERED_INLINE

    async def _send_events(self, send: Send) -> None:
        async def emit(event: Json) -> None:
            await send({"type": "http.response.body", "body": self.dialect.frame(event), "more_body": True})

        headers = self._reply_headers | {"content-type": self.dialect.stream_type, "cache-control": "no-cache"}
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        try:
            async for event in self.events():
                await emit(event)
        except FerruleError as error:
            await emit(self.failure_event(error))
        await send({"type": "http.response.body", "body": self.dialect.end_of_stream})
