"""Bytes in and JSON out, whatever the dialect."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import TypeVar

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive

from ferrule.core.concurrency import unless
from ferrule.core.errors import FerruleError, Refusal, brief
from ferrule.core.types import Json

T = TypeVar("T")

MAX_BODY_BYTES = 32 << 20
_MAX_LEVELS = 420  # a schema takes up to 4 for each of the 100 that an answer may have
_MESSAGE_BYTES = 1200  # stated twice in a body that stays under 4 KB
MAX_VALUES = 2_000_000  # parsing holds the GIL, and a small value takes many times its bytes


class TooLarge(Refusal):
    status = 413


async def read_json(request: Request, may_be_empty: bool = False) -> Json:
    raw = await read_bytes(request)
    return {} if may_be_empty and not raw else parse_body(raw)


async def read_bytes(request: Request) -> bytearray:
    too_large = TooLarge(None, f"The body is larger than the limit of {MAX_BODY_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    raw = bytearray()
    async for piece in request.stream():
        raw += piece
        if len(raw) > MAX_BODY_BYTES:
            raise too_large
    request.state.body_bytes = len(raw)
    return raw


def _count_values(raw: bytes | bytearray) -> int:
    return raw.count(b",") + raw.count(b"[") + raw.count(b"{")


def check_shared(shared: object, count: int) -> None:
    """What the prompts of a batch share is read for each, so it counts that often against a body's limits."""
    raw = json.dumps(shared, ensure_ascii=False).encode() if count > 1 else b""
    if count * len(raw) > MAX_BODY_BYTES or count * _count_values(raw) > MAX_VALUES:
        raise TooLarge(
            None,
            f"What the batch's {count} prompts share, counted for each, is over a body's limit "
            f"of {MAX_BODY_BYTES} bytes or {MAX_VALUES} commas and brackets; split the batch.",
        )


def parse_body(raw: bytearray) -> Json:
    if _count_values(raw) > MAX_VALUES:
        raise TooLarge(None, f"The body has more than the limit of {MAX_VALUES} commas and brackets.")
    try:
        body = _parse(raw.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise Refusal(None, f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise Refusal(None, f"The body should be a JSON object, but is {brief(body)}")
    return body


def _parse(raw: bytearray) -> object:
    try:
        # Unlike the standard parser, this refuses lone surrogates.
        return pydantic_core.from_json(raw, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        if "recursion limit" not in str(error):  # of 200 levels, fewer than the schema of a deep answer has
            raise
    with suppress(RecursionError):
        body = json.loads(raw)
        if not _nests_beyond(body, _MAX_LEVELS):
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # raises for what the other parser refuses
            return body
    raise ValueError(f"it nests more than the limit of {_MAX_LEVELS} levels")


def _nests_beyond(value: object, levels: int) -> bool:
    layer = [value]
    for _ in range(levels):
        containers = (
            each.values() if isinstance(each, dict) else each for each in layer if isinstance(each, dict | list)
        )
        layer = [member for container in containers for member in container]
    return any(isinstance(each, dict | list) for each in layer)


def to_json(content: object) -> bytes:
    try:
        return pydantic_core.to_json(content, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:  # it stops at 255 levels, and /v1/responses repeats a schema
        return json.dumps(content, ensure_ascii=False, allow_nan=False).encode()


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def short_message(error: FerruleError) -> str:
    message = str(error).encode(errors="replace").decode()[:_MESSAGE_BYTES]
    while len(to_json(message)) > _MESSAGE_BYTES:
        message = message[: len(message) * 3 // 4]
    return message


async def unless_disconnected(awaitable: Awaitable[T], receive: Receive) -> T | None:
    return await unless(_disconnected(receive), awaitable)


async def _disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
