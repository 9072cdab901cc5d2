"""A client of any OpenAI-compatible server, for the commands that take a URL."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncGenerator

import httpx

from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable, first_line
from ferrule.core.types import Json

_PAUSES = (0.5, 1, 2, 4, 8, 15, 30)  # before each further try: a minute, for a server that restarts


def api_root(url: str) -> str:
    """With or without a scheme, and with or without /v1."""
    return (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")


def auth_headers(api_key: str | None) -> dict[str, str]:
    key = api_key or os.environ.get("FERRULE_API_KEY")
    return {"Authorization": f"Bearer {key}"} if key else {}


def choose_model(url: str, api_key: str | None, wanted: str | None) -> Json:
    """The card of that model, or of the server's first."""
    try:
        reply = httpx.get(f"{api_root(url)}/v1/models", headers=auth_headers(api_key), timeout=30)
        if reply.status_code == 401:
            raise StartupError(f"{url} wants another API key; give --api-key, or set FERRULE_API_KEY.")
        cards = {card["id"]: card for card in reply.raise_for_status().json()["data"]}
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise StartupError(
            f"{url} lists no models ({first_line(error)}); start a server, or correct the URL."
        ) from None
    if not cards or (wanted and wanted not in cards):
        raise StartupError(f"{url} does not serve {wanted or 'a model'}; it has {list(cards)[:20]}.")
    card: Json = cards[wanted or next(iter(cards))]
    return card


def error_for(status: int, body: bytes) -> FerruleError:
    try:
        content = json.loads(body)
        message = str(content.get("error", content)["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"the server answered {status}"
    if status in (400, 413, 422):
        return Refusal(None, message)
    return FerruleError(message) if status == 500 else Unavailable(message)


class Remote:
    def __init__(self, url: str, api_key: str | None, model: str | None) -> None:
        self.card = choose_model(url, api_key, model)
        self._url = url
        self._http = httpx.AsyncClient(
            base_url=api_root(url),
            headers=auth_headers(api_key),
            timeout=httpx.Timeout(3600, connect=30),
            limits=httpx.Limits(max_connections=None),
        )

    async def post(self, path: str, body: Json, patient: bool = True) -> Json:
        """Raises `Unavailable` once the server has failed to take it for a minute."""
        content, pauses = json.dumps(body | {"model": self.card["id"]}), list(_PAUSES * patient)
        while True:
            try:
                reply = await self._http.post(path, content=content, headers={"content-type": "application/json"})
                if reply.status_code != 200:
                    raise error_for(reply.status_code, reply.content)
                answer: Json = reply.json()
            except (Unavailable, httpx.HTTPError, json.JSONDecodeError) as error:
                if not pauses:
                    raise Unavailable(f"{self._url} does not answer ({first_line(error)}).") from None
                await asyncio.sleep(pauses.pop(0))
            else:
                return answer

    async def stream(self, body: Json) -> AsyncGenerator[Json]:
        """Each chunk's first choice."""
        content = json.dumps(body | {"model": self.card["id"], "stream": True})
        try:
            async with self._http.stream(
                "POST", "/v1/chat/completions", content=content, headers={"content-type": "application/json"}
            ) as reply:
                if reply.status_code != 200:
                    raise error_for(reply.status_code, await reply.aread())
                async for line in reply.aiter_lines():
                    event = json.loads(line[5:]) if line.startswith("data:") and "{" in line else {}
                    if "error" in event:
                        raise error_for(500, line[5:].encode())
                    if event.get("choices"):
                        yield event["choices"][0]
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            raise Unavailable(f"{self._url} does not answer ({first_line(error)}).") from None

    async def close(self) -> None:
        await self._http.aclose()


def response_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}
