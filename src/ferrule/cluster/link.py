"""ASGI between the front and a replica: one connection for each request, on a socket that only they can open."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope

_SCOPE_KEYS = ["type", "asgi", "http_version", "method", "scheme", "headers", "client", "server"]
_SCOPE_KEYS += ["path", "raw_path", "root_path", "query_string"]
_PIECE_BYTES = 1 << 16


class Lost(Exception):
    """The replica is gone."""


@dataclass(frozen=True)
class RelayedRequest:
    scope: dict[str, Any]
    body: bytes
    more_body: bool = False  # the rest follows, as the client's own messages

    @classmethod
    def of(cls, scope: Scope, body: bytes, more_body: bool = False) -> RelayedRequest:
        return cls({key: scope[key] for key in _SCOPE_KEYS if key in scope}, body, more_body)


@dataclass
class Reply:
    status: int = 0
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    body: bytes = b""


async def messages(address: str, call: RelayedRequest, receive: Receive | None = None) -> AsyncGenerator[Message]:
    """Closing it is the client's disconnect. With `receive`, the client's messages are passed on as they come."""
    try:
        reader, writer = await asyncio.open_unix_connection(address)
        passing_on = None
        try:
            await _write(writer, call)
            passing_on = asyncio.create_task(_pass_on(receive, writer)) if receive else None
            while True:
                yield (message := await _read(reader))
                if message["type"] == "http.response.body" and not message.get("more_body"):
                    return
        finally:
            if passing_on:
                passing_on.cancel()
            writer.close()
    except (OSError, asyncio.IncompleteReadError):
        raise Lost from None


async def _pass_on(receive: Receive, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):  # the replica may have refused the body without reading it
        while (message := await receive())["type"] == "http.request":
            await _write(writer, message)
        writer.close()


async def whole_reply(address: str, call: RelayedRequest) -> Reply:
    reply = Reply()
    async with aclosing(messages(address, call)) as stream:
        async for message in stream:
            reply.status, reply.headers = message.get("status", reply.status), message.get("headers", reply.headers)
            reply.body += message.get("body", b"")
    return reply


async def answer(app: ASGIApp, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def receive() -> Message:
        if unread:
            return unread.pop()
        with suppress(OSError, asyncio.IncompleteReadError):
            message: Message = await _read(reader)
            return message
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        with suppress(OSError):
            await _write(writer, message)

    try:
        with suppress(OSError, asyncio.IncompleteReadError):
            call: RelayedRequest = await _read(reader)
            unread = [{"type": "http.request", "body": call.body, "more_body": call.more_body}]
            await app(call.scope, receive, send)
            if call.more_body:  # closing with some of it unread would reset the connection, and lose the reply
                while await reader.read(_PIECE_BYTES):
                    pass
    finally:
        writer.close()


async def _read(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8), "little")))


async def _write(writer: asyncio.StreamWriter, value: object) -> None:
    frame = pickle.dumps(value)
    writer.write(len(frame).to_bytes(8, "little") + frame)
    await writer.drain()
