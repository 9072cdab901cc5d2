"""Closes connections on which a client keeps the server waiting, before they use up its file descriptors."""

from __future__ import annotations

import asyncio
import resource
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uvicorn.protocols.http.h11_impl import H11Protocol as HttpProtocol
else:
    from uvicorn.protocols.http.auto import AutoHTTPProtocol as HttpProtocol

PATIENCE_SECONDS = 20  # for a request's whole head, and then for each piece of its body
_LOOK_SECONDS = 1  # and all the patience that there is when descriptors are short


def raise_descriptor_limit() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS names a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Connection(HttpProtocol):
    """uvicorn times only the gap between a response and the next byte."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._waiting_since = self.loop.time()
        self._next_look = self.loop.call_later(_LOOK_SECONDS, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._has_request and not self._is_crowded:
            self._waiting_since = self.loop.time()

    def on_response_complete(self) -> None:
        self._waiting_since = self.loop.time()
        super().on_response_complete()

    @property
    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _is_crowded(self) -> bool:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return 0 < limit < 2 * len(self.connections)

    def _look(self) -> None:
        awaits_client = not self._has_request or self.cycle.more_body
        waited = self.loop.time() - self._waiting_since
        if awaits_client and waited >= (_LOOK_SECONDS if self._is_crowded else PATIENCE_SECONDS):
            self.transport.close()
        else:
            self._next_look = self.loop.call_later(_LOOK_SECONDS, self._look)
