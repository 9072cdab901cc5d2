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
        with urlopen(f"{self.url}/v1/models", timeout=60) as reply:
            self.model = json.load(reply)["data"][0]["id"]

    def ask(self, body: Json) -> Json:
        with self._open(body) as reply:
            answer: Json = json.load(reply)
        return answer

    def _open(self, body: Json) -> Any:
        route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        data = json.dumps(body | {"model": self.model}).encode()
        return urlopen(Request(self.url + route, data, {"Content-Type": "application/json"}), timeout=1800)


def timed(send: Callable[[Item], Result], items: Sequence[Item], clients: int) -> tuple[list[Result], float]:
    with ThreadPoolExecutor(clients) as pool:
        began = time.perf_counter()
        results = list(pool.map(send, items))
        return results, time.perf_counter() - began
