"""One request to a route that generates: from its body to its last event."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import ClassVar
from urllib.parse import quote

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, NotFound, Refusal, brief
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.estimate import SCOPE_KEY, estimate_cost
from ferrule.server.wire import error_body, error_response, json_response, read_json, unless_disconnected
from ferrule.serving.job import Caller, Cause, Job
from ferrule.serving.service import Service, new_id

MAX_BATCH = 1024
_ID_CHARACTERS = 128
_SCORES_RENDERED_INLINE = 200
# A header wins over the body.
_HEADER_FIELDS = {"x-vllm-priority": "priority", "x-data-parallel-rank": "data_parallel_rank"}


def require_model(service: Service, name: object) -> str | None:
    """Returns the adapter that the name asks for, if any."""
    own = service.settings.name
    if isinstance(name, str) and name in service.gate.adapters.named:
        return name
    if isinstance(name, str) and name.startswith(f"{own}:"):
        return name.removeprefix(f"{own}:")
    if name not in (None, "", own):
        raise NotFound("model", f"does not exist: {brief(name)}; this server has {own!r}")
    return None


def checked_id(param: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _ID_CHARACTERS:
        raise Refusal(param, f"should be text of 1 to {_ID_CHARACTERS} characters, but is {brief(value)}")
    return value


def checked_batch(param: str, prompts: object) -> list[object] | None:
    """The prompts of a batch, or None for a single prompt."""
    if not (isinstance(prompts, list) and prompts and isinstance(prompts[0], str | list)):
        return None
    if len(prompts) > MAX_BATCH:
        raise Refusal(param, f"holds {len(prompts)} prompts; the limit is {MAX_BATCH}")
    return prompts


class Exchange(Response, ABC):
    id_prefix: ClassVar[str] = ""
    reads_cut_answers: ClassVar[bool] = False
    names_its_events: ClassVar[bool] = False
    renders_slowly: ClassVar[bool] = False
    job: Job

    def __init__(self, service: Service) -> None:
        self.service = service
        self.vocabulary = service.model.vocabulary
        self.stream = False
        self._id, self._given_id = self.id_prefix + new_id(), ""
        self._reply_headers: dict[str, str] = {}

    @abstractmethod
    def inputs(self, body: Body) -> list[RequestInput]: ...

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
        return error_body(error, self.job.id)

    @classmethod
    async def serve(cls, request: Request) -> Response:
        exchange, content, error = cls(request.app.state.service), Json(), None
        try:
            exchange._name_by("X-Request-Id", request.headers.get("x-request-id") or None, cls.id_prefix)
            content = await exchange.read_body(request)
            if request.scope.get(SCOPE_KEY):
                return json_response(await estimate_cost(exchange.service, exchange._read({}, Body(content))))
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
        inputs = []
        try:
            inputs = [] if error else self._read(headers, Body(content))
        except FerruleError as refusal:
            error = refusal
        caller = Caller(
            id=self._id,
            given_id=self._given_id,
            stream=self.stream,
            reads_cut_answers=self.reads_cut_answers,
            route=route,
            headers=headers,
            body=content,
            size=size,
        )
        self._reply_headers["x-request-id"] = quote(self._given_id or self._id, safe="/:=@+,;")
        self.job = self.service.start(caller, inputs, error)

    def _name_by(self, param: str, value: object, prefix: str) -> None:
        if value is not None and not self._given_id:
            self._given_id = checked_id(param, value)
            self._id = prefix + self._given_id

    def _read(self, headers: Mapping[str, str], body: Body) -> list[RequestInput]:
        self._name_by("request_id", body.take("request_id"), self.id_prefix)
        if not isinstance(body.rest.get("rid"), list):
            self._name_by("rid", body.take("rid"), "")
        self.stream = body.take_flag("stream")
        for header, name in _HEADER_FIELDS.items():
            if header in headers:
                body.rest[name] = headers[header]
                with suppress(ValueError):  # admission refuses what is not a number
                    body.rest[name] = int(headers[header])
        if adapter := require_model(self.service, body.take("model")):
            body.rest["lora_path"] = adapter
        inputs = self.inputs(body)
        self._reply_headers |= body.ignored_header()
        return inputs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await unless_disconnected(self._respond(scope, receive, send), receive)
        finally:
            self.job.abort(Cause.DISCONNECT)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await (self.job.admitted() if self.stream else self.job.result())
        except FerruleError as error:
            return await error_response(error, self._reply_headers, self.job.id)(scope, receive, send)
        if self.stream:
            return await self._send_events(send)
        is_large = self.renders_slowly or (
            sum(len(each.scores) + len(each.prompt_scores) for each in self.job.answers) > _SCORES_RENDERED_INLINE
        )
        whole = await asyncio.to_thread(self.whole) if is_large else self.whole()
        response = whole if isinstance(whole, Response) else json_response(whole)
        response.headers.update(self._reply_headers)
        return await response(scope, receive, send)

    async def _send_events(self, send: Send) -> None:
        async def emit(event: Json) -> None:
            name = f"event: {event['type']}\n".encode() if self.names_its_events else b""
            frame = name + b"data: " + pydantic_core.to_json(event, inf_nan_mode="null") + b"\n\n"
            await send({"type": "http.response.body", "body": frame, "more_body": True})

        headers = self._reply_headers | {
            "content-type": "text/event-stream; charset=utf-8",
            "cache-control": "no-cache",
        }
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        try:
            async for event in self.events():
                await emit(event)
        except FerruleError as error:
            await emit(self.failure_event(error))
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
