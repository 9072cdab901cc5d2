"""Bodies in, and JSON, errors and event streams out."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TypeVar

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ferrule.errors import FerruleError, InvalidAnswer, Refusal, brief
from ferrule.job import Job
from ferrule.request import Json

T = TypeVar("T")

MAX_BODY_BYTES = 32 << 20
_MESSAGE_CHARACTERS = 700  # stated twice in a body that stays under 4 KB
_ERROR_TYPES = {401: "AuthenticationError", 404: "NotFoundError", 500: "InternalServerError"}
_ERROR_TYPES[503] = "ServiceUnavailableError"


class TooLarge(Refusal):
    status = 413


async def read_json(request: Request) -> Json:
    too_large = TooLarge(None, f"The body is larger than the limit of {MAX_BODY_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    raw = bytearray()
    async for piece in request.stream():
        raw += piece
        if len(raw) > MAX_BODY_BYTES:
            raise too_large
    try:
        # Unlike the standard parser, this refuses lone surrogates and deep nesting.
        body = pydantic_core.from_json(raw.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise Refusal(None, f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(None, f"The body should be a JSON object, but is {brief(body)}")
    return body


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(pydantic_core.to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def error_body(error: FerruleError) -> Json:
    """vLLM's nested object, with SGLang's flat keys beside it."""
    message = str(error).encode(errors="replace")[:_MESSAGE_CHARACTERS].decode(errors="ignore")
    kind = _ERROR_TYPES.get(error.status, "BadRequestError")
    flat = {"message": message, "type": kind, "param": error.param, "code": error.status}
    return {"error": flat, "object": "error", **flat}


def error_response(error: FerruleError, headers: Mapping[str, str] | None = None) -> Response:
    advice = {"x-should-retry": "false"} if isinstance(error, InvalidAnswer) else {}
    return json_response(error_body(error), error.status, {**(headers or {}), **advice})


class JobResponse(Response):
    """Answers with a job's result, or streams it, and aborts the job if the client leaves."""

    def __init__(
        self,
        job: Job,
        headers: Mapping[str, str],
        whole: Callable[[], object],
        events: Callable[[], AsyncIterator[Json]] | None,
    ) -> None:
        self._job = job
        self._headers_out = headers
        self._whole = whole
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await unless_disconnected(self._respond(lambda response: response(scope, receive, send), send), receive)
        finally:
            self._job.abort()

    async def _respond(self, reply: Callable[[Response], Awaitable[None]], send: Send) -> None:
        try:
            await (self._job.admitted() if self._events else self._job.result())
        except FerruleError as error:
            await reply(error_response(error, self._headers_out))
            return
        if self._events:
            await self._stream(self._events(), send)
        else:
            await reply(json_response(self._whole(), headers=self._headers_out))

    async def _stream(self, events: AsyncIterator[Json], send: Send) -> None:
        async def emit(data: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": b"data: " + data + b"\n\n", "more_body": more})

        headers = {**self._headers_out, "content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        try:
            async for event in events:
                await emit(pydantic_core.to_json(event))
        except FerruleError as error:
            await emit(pydantic_core.to_json(error_body(error)))
        await emit(b"[DONE]", more=False)


async def unless_disconnected(awaitable: Awaitable[T], receive: Receive) -> T | None:
    work, gone = asyncio.ensure_future(awaitable), asyncio.ensure_future(_disconnected(receive))
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else None
    finally:
        work.cancel()
        gone.cancel()


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
