"""The routes, and the one shape of their errors."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.errors import FerruleError, brief, first_line
from ferrule.server.constraints import check_constraint
from ferrule.server.openai.chat import Chat
from ferrule.server.openai.completions import Completions
from ferrule.server.openai.models import get_model, list_models
from ferrule.server.wire import error_response
from ferrule.service import Service


def create_app(service: Service) -> Starlette:
    routes = [
        Route("/v1/chat/completions", Chat.serve, methods=["POST"]),
        Route("/v1/completions", Completions.serve, methods=["POST"]),
        Route("/v1/constraints/check", check_constraint, methods=["POST"]),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
        Route("/health", _health),
    ]
    handled = (FerruleError, HTTPException, ClientDisconnect, Exception)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _on_error))
    app.state.service = service
    return app


async def _health(request: Request) -> Response:
    return Response(status_code=503 if request.app.state.service.engine.stopped.done() else 200)


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        failure = FerruleError(f"{error.detail}: {request.method} {brief(request.url.path)}")
        failure.status = error.status_code
        return error_response(failure, error.headers)
    return error_response(error if isinstance(error, FerruleError) else FerruleError(first_line(error)))
