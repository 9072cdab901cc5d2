"""The routes, and the one shape of their errors."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.core.errors import FerruleError, Refusal, brief, first_line
from ferrule.core.settings import ServerSettings
from ferrule.server import control, openapi, playground
from ferrule.server.access import Guard
from ferrule.server.constraints import check_constraint
from ferrule.server.dialects.openai.chat import Chat
from ferrule.server.dialects.openai.completions import Completions
from ferrule.server.dialects.openai.models import get_model, list_models
from ferrule.server.dialects.openai.responses import Responses
from ferrule.server.dialects.openai.transcriptions import Transcriptions
from ferrule.server.dialects.sglang.generate import Generate
from ferrule.server.dialects.vllm import adapters, pooling, tokens
from ferrule.server.wire import error_response, json_response
from ferrule.serving.job import Caller
from ferrule.serving.service import Service, new_id

_POST, _EITHER = ["POST"], ["GET", "POST"]


async def _openapi(request: Request) -> Response:
    return json_response(openapi.document(request.app.routes))


_OPEN = [
    *playground.ROUTES,
    Route("/health", control.health),
    Route("/health_generate", control.health_generate),
    Route("/metrics", control.metrics),
]
_CHANGING = [
    Route("/abort_request", control.abort_request, methods=_POST),
    Route("/reset_prefix_cache", control.reset_prefix_cache, methods=_POST),
    Route("/reset_mm_cache", control.reset_mm_cache, methods=_POST),
    Route("/v1/load_lora_adapter", adapters.load, methods=_POST),
    Route("/v1/unload_lora_adapter", adapters.unload, methods=_POST),
    Route("/flush_cache", control.flush_cache, methods=_EITHER),
    Route("/configure_logging", control.configure_logging, methods=_EITHER),
]
_WORKING = [
    Route("/v1/chat/completions", Chat.serve, methods=_POST),
    Route("/v1/completions", Completions.serve, methods=_POST),
    Route("/v1/responses", Responses.serve, methods=_POST),
    Route("/generate", Generate.serve, methods=["POST", "PUT"]),
    Route("/v1/audio/transcriptions", Transcriptions.serve, methods=_POST),
    Route("/v1/embeddings", pooling.Embed.serve, methods=_POST),
    Route("/pooling", pooling.Pool.serve, methods=_POST),
    Route("/encode", pooling.Encode.serve, methods=["POST", "PUT"]),
    Route("/classify", pooling.Classify.serve, methods=["POST", "PUT"]),
    *(Route(path, pooling.Score.serve, methods=_POST) for path in ("/score", "/v1/score")),
    *(Route(path, pooling.Rerank.serve, methods=_POST) for path in ("/rerank", "/v1/rerank", "/v2/rerank")),
]
_OTHERS = [
    Route("/v1/constraints/check", check_constraint, methods=_POST),
    Route("/v1/models", list_models),
    Route("/v1/models/{name:path}", get_model),
    Route("/tokenize", tokens.tokenize, methods=_POST),
    Route("/detokenize", tokens.detokenize, methods=_POST),
    *(Route(path, control.model_info) for path in ("/model_info", "/get_model_info")),
    *(Route(path, control.server_info) for path in ("/server_info", "/get_server_info")),
    Route("/get_load", control.get_load),
    Route("/version", control.version),
    Route("/openapi.json", _openapi),
]
CHANGING_PATHS = {route.path for route in _CHANGING}
WORKING_PATHS = {route.path for route in _WORKING}


def create_app(service: Service, settings: ServerSettings, takes_work: bool = True) -> Starlette:
    middleware = [Middleware(Guard, service, settings.api_key, {route.path for route in _OPEN}, CHANGING_PATHS)]
    if settings.allowed_origins:
        cors = Middleware(
            CORSMiddleware, allow_origins=settings.allowed_origins, allow_methods=["*"], allow_headers=["*"]
        )
        middleware.insert(0, cors)
    handlers = dict.fromkeys((FerruleError, HTTPException, ClientDisconnect, Exception), _on_error)
    app = Starlette(
        routes=[*_WORKING * takes_work, *_OTHERS, *_OPEN, *_CHANGING],
        middleware=middleware,
        exception_handlers=handlers,
    )
    app.state.service = service
    return app


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    if isinstance(error, HTTPException):
        failure = Refusal(None, f"{error.detail}: {request.method} {brief(request.url.path)}")
        failure.status = error.status_code
        return error_response(failure, error.headers or {}, new_id())
    known = error if isinstance(error, FerruleError) else FerruleError(f"The request failed: {first_line(error)}")
    job = request.app.state.service.start(Caller(id=new_id()), [], known)  # so that it is logged and counted
    return error_response(known, {"x-request-id": job.id}, job.id)
