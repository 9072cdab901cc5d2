"""A small client for any OpenAI-compatible server."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.request import Request, urlopen

Json = dict[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Client:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        urlopen(f"{self.url}/health", timeout=60).close()
        self.model = self.get("/v1/models")["data"][0]["id"]

    def get(self, path: str) -> Json:
        with urlopen(self.url + path, timeout=60) as reply:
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
        return urlopen(self._request(route, body | {"model": self.model}), timeout=1800)

    def _request(self, path: str, body: Json) -> Request:
        return Request(self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})


def timed(send: Callable[[Item], Result], items: Sequence[Item], clients: int) -> tuple[list[Result], float]:
    with ThreadPoolExecutor(clients) as pool:
        began = time.perf_counter()
        results = list(pool.map(send, items))
        return results, time.perf_counter() - began
