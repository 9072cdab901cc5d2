"""Who may call which route."""

from __future__ import annotations

import hashlib
import hmac

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.core.errors import Refusal, brief
from ferrule.core.settings import ServerSettings
from ferrule.server.batching import asking
from ferrule.server.estimate import SCOPE_KEY
from ferrule.server.routes import CHANGING_PATHS, OPEN_PATHS, dialect_at
from ferrule.server.sites import Forbidden, foreign_site, is_loopback
from ferrule.serving.job import Caller
from ferrule.serving.service import Service, new_id


class Unauthorized(Refusal):
    status = 401


class Guard:
    def __init__(self, app: ASGIApp, service: Service, settings: ServerSettings) -> None:
        self._app, self._service, self._settings = app, service, settings
        # Of one length, whatever the keys'.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in settings.api_key]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_callers = scope["type"] == "http" and not scope.get(asking.SCOPE_KEY)
        refusal = self._objection(Request(scope)) if is_callers else None
        if refusal is None:
            return await self._app(scope, receive, send)
        if scope.get(SCOPE_KEY):  # the request itself follows, and is logged then
            return await Response(status_code=refusal.status)(scope, receive, send)
        job = self._service.start(Caller(id=new_id()), [], refusal)
        response = dialect_at(scope["path"]).error_response(refusal, {"x-request-id": job.id}, job.id)
        return await response(scope, receive, send)

    def _objection(self, request: Request) -> Refusal | None:
        path = request.scope["path"]
        if self._digests and path not in OPEN_PATHS:
            dialect = dialect_at(path)
            if not self._is_known(dialect.api_key(request.headers)):
                return Unauthorized(None, f"The API key is missing or wrong; {dialect.key_advice}.")
        elif path in CHANGING_PATHS and not _is_local(request):
            return Forbidden(None, "Without --api-key, this route answers only to programs on the same machine.")
        elif not self._digests and (site := foreign_site(request, self._settings)) is not None:
            advice = "name its origin in --allowed-origins, or set --api-key"
            return Forbidden(None, f"A browser sent this for a page of {brief(site)}. To allow that, {advice}.")
        return None

    def _is_known(self, key: str | None) -> bool:
        offered = hashlib.sha256((key or "").encode("latin-1")).digest()
        return key is not None and sum(hmac.compare_digest(offered, digest) for digest in self._digests) > 0


def _is_local(request: Request) -> bool:
    """A web page that is open on this machine does not count."""
    if "origin" in request.headers or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return False
    return request.client is not None and is_loopback(request.client.host)
