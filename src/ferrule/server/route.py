"""A route that knows its dialect and its body's type."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.server.body import Body, Sent
from ferrule.server.dialect import Dialect
from ferrule.server.dialects.anthropic.dialect import ANTHROPIC
from ferrule.server.dialects.ollama.dialect import OLLAMA
from ferrule.server.dialects.openai.dialect import OPENAI
from ferrule.server.exchange import Exchange
from ferrule.server.wire import read_json

B = TypeVar("B", bound=Body)

_BY_START = {"/v1/messages": ANTHROPIC, "/api/": OLLAMA}


class BodyRoute(Route):
    def __init__(
        self, path: str, endpoint: Callable[..., Any], methods: Sequence[str], body_type: type[Body], dialect: Dialect
    ) -> None:
        super().__init__(path, endpoint, methods=list(methods))
        self.body_type, self.dialect = body_type, dialect


def exchange_route(path: str, exchange: type[Exchange[Any]], methods: Sequence[str] = ("POST",)) -> BodyRoute:
    """For work that goes to the engine."""
    return BodyRoute(path, exchange.serve, methods, exchange.body_type, exchange.dialect)


def json_route(
    path: str,
    handler: Callable[[Request, B], Awaitable[Response]],
    body_type: type[B],
    methods: Sequence[str] = ("POST",),
) -> BodyRoute:
    """For a handler that answers by itself."""

    async def endpoint(request: Request) -> Response:
        sent = Sent(await read_json(request, body_type.may_be_empty))
        body = body_type.read(sent)
        sent.raise_fault()
        response = await handler(request, body)
        response.headers.update(sent.ignored_header())
        return response

    return BodyRoute(path, endpoint, methods, body_type, dialect_of(None, path))


def dialect_of(route: Route | None, path: str = "") -> Dialect:
    """A route without a body, and a path without a route, go by how the path begins."""
    if isinstance(route, BodyRoute):
        return route.dialect
    path = route.path if route else path
    return next((dialect for start, dialect in _BY_START.items() if path.startswith(start)), OPENAI)
