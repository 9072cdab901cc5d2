"""A client that costs the machine under test as little as it can."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from ferrule.client.remote import api_root, auth_headers, choose_model, error_for
from ferrule.core.errors import Unavailable, first_line
from ferrule.core.types import Json

Item = TypeVar("Item")
Result = TypeVar("Result")


class Client:
    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        self.url, self._headers = api_root(url), auth_headers(api_key) | {"Content-Type": "application/json"}
        self.model = choose_model(url, api_key, model)["id"]

    def get(self, path: str) -> Json:
        with urlopen(Request(self.url + path, headers=self._headers), timeout=60) as reply:
            answer: Json = json.load(reply)
        return answer

    def post(self, path: str, body: Json) -> None:
        urlopen(self._request(path, body), timeout=60).close()

    def ask(self, body: Json) -> Json:
        with self._open(body) as reply:
            answer: Json = json.load(reply)
        return answer

    def arrivals(self, body: Json) -> list[float]:
        """When each piece of a streamed completion came, in seconds after sending."""
        began = time.perf_counter()
        with self._open(body | {"stream": True}) as reply:
            events = (json.loads(line[5:]) for line in reply if line.startswith(b"data: {"))
            return [time.perf_counter() - began for event in events if event["choices"] and event["choices"][0]["text"]]

    def _open(self, body: Json) -> Any:
        route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        try:
            return urlopen(self._request(route, body | {"model": self.model}), timeout=1800)
        except HTTPError as error:
            raise error_for(error.code, error.read()) from None
        except OSError as error:
            raise Unavailable(f"{self.url} does not answer ({first_line(error)}).") from None

    def _request(self, path: str, body: Json) -> Request:
        return Request(self.url + path, json.dumps(body).encode(), self._headers)


def timed(send: Callable[[Item], Result], items: Sequence[Item], clients: int) -> tuple[list[Result], float]:
    with ThreadPoolExecutor(clients) as pool:
        began = time.perf_counter()
        results = list(pool.map(send, items))
        return results, time.perf_counter() - began
