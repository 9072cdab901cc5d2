"""POST /v1/chat/completions with `store: true`"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from starlette.requests import Request

from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.dialects.openai.chat import Chat
from ferrule.server.dialects.openai.keeping import AwaitedJson
from ferrule.server.sites import stored_data
from ferrule.server.storage import responses
from ferrule.server.storage.folder import DataFolder


class StoredChat(Chat):
    """No client asks for this unless it is told to, so a reply that cannot be stored is an error."""

    _folder: DataFolder | None = None

    async def read_body(self, request: Request) -> Json:
        content = await super().read_body(request)
        if content.get("store") is True:
            folder, _ = stored_data(request)
            if not folder.is_on:
                raise Refusal("store", "cannot be honoured, since this server runs with --no-store")
            await folder.run(DataFolder.require_room)
            self._folder = folder
            del content["store"]
        return content

    def whole(self) -> Any:
        return AwaitedJson(self._store) if self._folder else super().whole()

    async def events(self) -> AsyncIterator[Json]:
        async for event in super().events():
            yield event
        if self._folder:
            await self._store()

    async def _store(self) -> Json:
        assert self._folder
        reply = await asyncio.to_thread(super().whole) | {"metadata": self.job.caller.body.get("metadata")}
        await self._folder.run(responses.add, self.owner, reply, None)
        return reply
