"""What stored responses and stored chat completions share: a reply is on disk before its last byte is sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.dialects.openai.responses_body import HARMLESS_INCLUDES
from ferrule.server.sites import stored_data
from ferrule.server.storage import responses
from ferrule.server.wire import json_response

_KINDS = {"response_id": "response.deleted", "completion_id": "chat.completion.deleted"}


class AwaitedJson(Response):
    """Lets an exchange's `whole`, which cannot wait, end with something that does."""

    def __init__(self, content: Callable[[], Awaitable[Json]]) -> None:
        self._content, self.raw_headers = content, []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await json_response(await self._content(), headers=self.headers)(scope, receive, send)


async def retrieve(request: Request) -> Response:
    ((param, reply_id),) = request.path_params.items()
    folder, owner = stored_data(request)
    if request.query_params.get("stream", "false").lower() != "false":
        raise Refusal("stream", "is not supported for a stored response")
    if set(request.query_params.getlist("include[]")) - set(HARMLESS_INCLUDES):
        raise Refusal("include", "is not supported")
    reply = await folder.run(responses.reply_of, owner, param, reply_id, param == "completion_id")
    return Response(reply, media_type="application/json")


async def delete(request: Request) -> Response:
    ((param, reply_id),) = request.path_params.items()
    folder, owner = stored_data(request)
    await folder.run(responses.delete, owner, param, reply_id, param == "completion_id")
    return json_response({"id": reply_id, "object": _KINDS[param], "deleted": True})
