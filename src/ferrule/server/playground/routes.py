"""The routes behind the extraction view. Unlike the page's files, they need the API key."""

from __future__ import annotations

import asyncio

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.core.errors import Refusal
from ferrule.server.extraction.body import TaskFields
from ferrule.server.extraction.route import requests_of
from ferrule.server.owners import owner_of
from ferrule.server.wire import json_response, read_bytes, read_json, to_json, unless_disconnected

_UPLOADS_AT_ONCE = 2


async def _check(request: Request) -> Response:
    body, requests = TaskFields(**await read_json(request)), await requests_of(request.app)
    from ferrule.server.playground.corrections import verdicts  # a server's start need not wait for `extraction/`

    found = await unless_disconnected(verdicts(body, request.app.state.service, requests), request.receive)
    return json_response(found)


async def _rows(request: Request) -> Response:
    from ferrule.server.playground.uploads import is_document, rows_of

    state, content = request.app.state, await read_bytes(request)
    if not hasattr(state, "uploads"):
        state.uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)

    async def in_turn() -> bytes:
        name = request.query_params.get("name") or "The file"
        if is_document(name, content, request.query_params):
            uploads = (await requests_of(request.app)).uploads
            (found,) = await uploads.read_all([(name, bytes(content))], owner_of(request))
            if isinstance(found, Refusal):
                raise found
            return to_json({"rows": [{"place": name, "text": found.text, "fault": None}], "notices": found.warnings})
        async with state.uploads:
            return await rows_of(content, request.query_params)

    return Response(await unless_disconnected(in_turn(), request.receive), media_type="application/json")


HELPERS = [
    Route("/playground/check", _check, methods=["POST"], include_in_schema=False),
    Route("/playground/rows", _rows, methods=["POST"], include_in_schema=False),
]
