"""Who may call which route."""

from __future__ import annotations

import hmac

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule.core.errors import Refusal, brief
from ferrule.core.settings import ServerSettings
from ferrule.server import owners
from ferrule.server.batching import asking
from ferrule.server.estimate import SCOPE_KEY
from ferrule.server.routes import CHANGING_PATHS, OPEN_PATHS, dialect_at
from ferrule.server.sites import Forbidden, comes_over_loopback, foreign_site
from ferrule.serving.job import Caller
from ferrule.serving.service import Service, new_id


class Unauthorized(Refusal):
    status = 401


class Guard:
    def __init__(self, app: ASGIApp, service: Service, settings: ServerSettings) -> None:
        self._app, self._service, self._settings = app, service, settings
        self._owners = [owners.owner_for(key.encode()) for key in settings.api_key]  # of one length, unlike keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope.get(asking.SCOPE_KEY):
            return await self._app(scope, receive, send)
        scope[owners.SCOPE_KEY] = self._owner(request := Request(scope))
        if (refusal := self._objection(request)) is None:
            return await self._app(scope, receive, send)
        if scope.get(SCOPE_KEY):  # the request itself follows, and is logged then
            return await Response(status_code=refusal.status)(scope, receive, send)
        job = self._service.start(Caller(id=new_id()), [], refusal)
        response = dialect_at(scope["path"]).error_response(refusal, {"x-request-id": job.id}, job.id)
        return await response(scope, receive, send)

    def _objection(self, request: Request) -> Refusal | None:
        path = request.scope["path"]
        if self._owners and path not in OPEN_PATHS:
            if owners.owner_of(request) == owners.NOBODY:
                return Unauthorized(None, f"The API key is missing or wrong; {dialect_at(path).key_advice}.")
        elif path in CHANGING_PATHS and not _is_local(request):
            return Forbidden(None, "Without --api-key, this route answers only to programs on the same machine.")
        elif not self._owners and (site := foreign_site(request, self._settings)) is not None:
            advice = "name its origin in --allowed-origins, or set --api-key"
            return Forbidden(None, f"A browser sent this for a page of {brief(site)}. To allow that, {advice}.")
        return None

    def _owner(self, request: Request) -> str:
        key = dialect_at(request.scope["path"]).api_key(request.headers) if self._owners else None
        offered = owners.owner_for((key or "").encode("latin-1"))
        return offered if sum(hmac.compare_digest(offered, owner) for owner in self._owners) else owners.NOBODY


def _is_local(request: Request) -> bool:
    """A web page that is open on this machine does not count."""
    if "origin" in request.headers or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return False
    return comes_over_loopback(request)
