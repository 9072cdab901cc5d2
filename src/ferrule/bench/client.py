"""One model of a server, as the workloads ask it and time it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ferrule.client.remote import CHAT, COMPLETIONS, Remote
from ferrule.client.replies import check_status
from ferrule.core.errors import Refusal
from ferrule.core.types import Json

Item = TypeVar("Item")
Result = TypeVar("Result")


class Client:
    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        self._remote = Remote(url, api_key)
        self.url, self.model = self._remote.url, self._remote.choose_model(model)["id"]

    def get(self, path: str) -> Json:
        return self._remote.call(path)

    def post(self, path: str, body: Json) -> None:
        check_status(self._remote.send(path, body))

    def ask(self, body: Json) -> Json:
        return self._remote.call(CHAT if "messages" in body else COMPLETIONS, body | {"model": self.model})

    def document(self, body: Json) -> str:
        """The text of a constrained answer. One that does not fit is empty, whether a server cuts or refuses it."""
        try:
            choice = self.ask(body)["choices"][0]
        except Refusal as refusal:
            if refusal.reason.startswith("max_tokens: was reached"):
                return ""
            raise
        return "" if choice.get("finish_reason") == "length" else choice["message"]["content"] or ""

    def arrivals(self, body: Json) -> list[float]:
        """When each piece of a streamed completion came, in seconds after sending."""
        began, choices = time.perf_counter(), self._remote.stream(COMPLETIONS, body | {"model": self.model})
        return [time.perf_counter() - began for choice in choices if choice["text"]]


def timed(send: Callable[[Item], Result], items: Sequence[Item], clients: int) -> tuple[list[Result], float]:
    with ThreadPoolExecutor(clients) as pool:
        began = time.perf_counter()
        results = list(pool.map(send, items))
        return results, time.perf_counter() - began
