"""The client of any OpenAI-compatible server, for the commands that take a URL."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import httpx
import tenacity
from httpx_sse import EventSource

from ferrule.client.replies import BadReply, Busy, check_key, check_status, read_object, streamed_choices
from ferrule.core.errors import StartupError, Unavailable, first_line
from ferrule.core.types import Json

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_USUAL_URL = "http://127.0.0.1:8000"
_ANSWER_SECONDS = 3600
_CONTACT_SECONDS = 30
_BACKOFF = tenacity.wait_exponential(0.5, max=30) + tenacity.wait_random(0, 0.25)
_TRIES = 8  # a minute, for a server that restarts
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 900  # seconds, for a server that says when to come back
_TRIES_AFTER_BAD_REPLY = 4  # fewer, since the request itself may be the cause


class Remote:
    """`send`, `call` and `stream` block, from any thread. The `_async` ones belong on one event loop."""

    def __init__(self, url: str, api_key: str | None = None, timeout: float = _ANSWER_SECONDS) -> None:
        """`url` may be with or without a scheme, and with or without /v1."""
        self.url = _base(url)
        self._welcome_at, self._why_busy = 0.0, ""
        key = api_key or _own_key(self.url)
        self._options: dict[str, Any] = {
            "headers": {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            "timeout": httpx.Timeout(timeout, connect=_CONTACT_SECONDS),
        }
        # These calls are not tried again, so none may meet a kept connection just as the server closes it.
        self._http = httpx.Client(
            **self._options, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
        )

    def choose_model(self, wanted: str | None) -> Json:
        """The card of that model, or of the server's first."""
        try:
            check_key(reply := self._http.get(f"{self.url}/v1/models", timeout=_CONTACT_SECONDS))
            cards: dict[str, Json] = {card["id"]: card for card in reply.raise_for_status().json()["data"]}
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise StartupError(
                f"{self.url} lists no models ({first_line(error)}); start a server, or correct the URL."
            ) from None
        if not cards or (wanted and wanted not in cards):
            raise StartupError(f"{self.url} does not serve {wanted or 'a model'}; it has {list(cards)[:20]}.")
        return cards[wanted or next(iter(cards))]

    def send(self, path: str, body: Json | None = None) -> httpx.Response:
        """The reply, whatever its status. Without a body it is a GET."""
        with self._reaching():
            return self._http.request(**self._request(path, body))

    def call(self, path: str, body: Json | None = None) -> Json:
        check_status(reply := self.send(path, body))
        return read_object(reply.content)

    def stream(self, path: str, body: Json) -> Iterator[Json]:
        """Each chunk's first choice."""
        with self._reaching(), self._http.stream(**self._request(path, body | {"stream": True})) as reply:
            if reply.status_code != 200:
                reply.read()
                check_status(reply)
            for event in EventSource(reply).iter_sse():
                yield from streamed_choices(event.data)

    async def call_async(self, path: str, body: Json) -> Json:
        with self._reaching():
            async with self._async_http.stream(**self._request(path, body)) as reply:
                try:
                    await reply.aread()
                except (httpx.DecodingError, httpx.RemoteProtocolError) as error:
                    raise BadReply(f"the server's reply is damaged ({first_line(error)})") from None
        check_status(reply)
        return read_object(reply.content)

    async def call_with_retries(self, path: str, body: Json) -> Json:
        def retrying(kind: type[Exception], tries: int) -> Any:
            retry = tenacity.retry_if_exception_type(kind)
            return tenacity.retry(retry=retry, stop=tenacity.stop_after_attempt(tries), wait=_BACKOFF, reraise=True)

        call = retrying(BadReply, _TRIES_AFTER_BAD_REPLY)(retrying(Unavailable, _TRIES)(self._call_when_welcome))
        try:
            reply: Json = await call(path, body)
        except Unavailable as error:
            raise Unavailable(f"The server has failed for a minute or more: {error}") from None
        return reply

    async def _call_when_welcome(self, path: str, body: Json) -> Json:
        """When the server asks one call to wait, all of them do."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while self._welcome_at <= deadline:
            if (pause := self._welcome_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
                continue
            try:
                return await self.call_async(path, body)
            except Busy as busy:
                self._welcome_at = max(self._welcome_at, time.monotonic() + max(busy.seconds, _SHORTEST_WAIT))
                self._why_busy = str(busy)
        raise StartupError(f"{self.url} asks to wait for over {_LONGEST_WAIT // 60} minutes: {self._why_busy}")

    async def stream_async(self, path: str, body: Json) -> AsyncGenerator[Json]:
        with self._reaching():
            async with self._async_http.stream(**self._request(path, body | {"stream": True})) as reply:
                if reply.status_code != 200:
                    await reply.aread()
                    check_status(reply)
                async for event in EventSource(reply).aiter_sse():
                    for choice in streamed_choices(event.data):
                        yield choice

    async def close(self) -> None:
        """Only the event loop's connections are kept open."""
        await self._async_http.aclose()

    @cached_property
    def _async_http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._options, limits=httpx.Limits(max_connections=None))

    def _request(self, path: str, body: Json | None) -> dict[str, Any]:
        if body is None:
            return {"method": "GET", "url": self.url + path}
        return {"method": "POST", "url": self.url + path, "content": json.dumps(body)}  # `json=` fails on surrogates

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"{self.url} does not answer ({first_line(error)}).") from None


def _base(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")


def _own_key(url: str) -> str | None:
    """FERRULE_API_KEY opens the user's own server, so no other is sent it."""
    own = _base(os.environ.get("FERRULE_URL") or _USUAL_URL)
    is_own = len({each.lower().replace("://localhost:", "://127.0.0.1:") for each in (url, own)}) == 1
    return os.environ.get("FERRULE_API_KEY") if is_own else None


def response_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}
