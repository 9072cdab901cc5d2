"""Every route, grouped by who may call it."""

from __future__ import annotations

from starlette.routing import Route

from ferrule.server import control, openapi, playground
from ferrule.server.constraints import CheckBody, check_constraint
from ferrule.server.decisions.openai import Decisions
from ferrule.server.decisions.systemone import SystemOne
from ferrule.server.dialect import Dialect
from ferrule.server.dialects.anthropic import messages
from ferrule.server.dialects.anthropic.body import MessagesBody
from ferrule.server.dialects.ollama import embeddings, generation
from ferrule.server.dialects.ollama import models as ollama
from ferrule.server.dialects.openai import batches, files, keeping
from ferrule.server.dialects.openai.completions import Completions
from ferrule.server.dialects.openai.dialect import OPENAI
from ferrule.server.dialects.openai.models import get_model, list_models
from ferrule.server.dialects.openai.responses import Responses
from ferrule.server.dialects.openai.stored_chat import StoredChat
from ferrule.server.dialects.openai.transcriptions import Transcriptions
from ferrule.server.dialects.sglang.generate import Generate
from ferrule.server.dialects.vllm import adapters, pooling, scores, tokens
from ferrule.server.extraction.route import Extract
from ferrule.server.projects.routes import PROJECTS
from ferrule.server.route import BodyRoute, dialect_of, exchange_route, json_route

CHAT_PATH = "/v1/chat/completions"
_STORED_REPLIES = ["/v1/responses/{response_id}", CHAT_PATH + "/{completion_id}"]
_GET_OR_POST, _POST_OR_PUT = ["GET", "POST"], ["POST", "PUT"]
_ANY = ["GET", "POST", "DELETE"]

# These need no API key.
OPEN = [
    *playground.ROUTES,
    Route("/health", control.health),
    Route("/health_generate", control.health_generate),
    Route("/metrics", control.metrics),
]
# These change the server. Without an API key, only its own machine may call them.
CHANGING = [
    json_route("/abort_request", control.abort_request, control.AbortBody),
    Route("/reset_prefix_cache", control.reset_prefix_cache, methods=["POST"]),
    Route("/reset_mm_cache", control.reset_mm_cache, methods=["POST"]),
    json_route("/v1/load_lora_adapter", adapters.load, adapters.LoadBody),
    json_route("/v1/unload_lora_adapter", adapters.unload, adapters.UnloadBody),
    Route("/flush_cache", control.flush_cache, methods=_GET_OR_POST),
    json_route("/configure_logging", control.configure_logging, control.LoggingBody, _GET_OR_POST),
]
# These give the engine work.
WORKING = [
    exchange_route(CHAT_PATH, StoredChat),
    exchange_route("/v1/completions", Completions),
    exchange_route("/v1/responses", Responses),
    exchange_route("/v1/extract", Extract),
    exchange_route("/v1/systemone", SystemOne),
    exchange_route("/v1/decisions", Decisions),
    exchange_route("/generate", Generate, _POST_OR_PUT),
    exchange_route("/v1/audio/transcriptions", Transcriptions),
    exchange_route("/v1/embeddings", pooling.Embed),
    exchange_route("/pooling", pooling.Pool),
    exchange_route("/encode", pooling.Encode, _POST_OR_PUT),
    exchange_route("/classify", pooling.Classify, _POST_OR_PUT),
    *(exchange_route(path, scores.Score) for path in ("/score", "/v1/score")),
    *(exchange_route(path, scores.Rerank) for path in ("/rerank", "/v1/rerank", "/v2/rerank")),
    exchange_route("/v1/messages", messages.Messages),
    exchange_route("/api/chat", generation.Chat),
    exchange_route("/api/generate", generation.Generate),
    exchange_route("/api/embed", embeddings.Embed),
    exchange_route("/api/embeddings", embeddings.Embeddings),
]
# These read or change the data folder, which every replica has.
STORING = [
    BodyRoute("/v1/files", files.upload, ["POST"], files.UploadBody, OPENAI),
    Route("/v1/files", files.list_files),
    Route("/v1/files/{file_id}", files.retrieve),
    Route("/v1/files/{file_id}", files.delete, methods=["DELETE"]),
    Route("/v1/files/{file_id}/content", files.download),
    json_route("/v1/batches", batches.create, batches.BatchBody),
    Route("/v1/batches", batches.list_batches),
    Route("/v1/batches/{batch_id}", batches.retrieve),
    Route("/v1/batches/{batch_id}/cancel", batches.cancel, methods=["POST"]),
    *(Route(path, keeping.retrieve) for path in _STORED_REPLIES),
    *(Route(path, keeping.delete, methods=["DELETE"]) for path in _STORED_REPLIES),
    *PROJECTS,
]
OTHERS = [
    json_route("/v1/constraints/check", check_constraint, CheckBody),
    Route("/v1/models", list_models),
    Route("/v1/models/{name:path}", get_model),
    json_route("/tokenize", tokens.tokenize, tokens.TokenizeBody),
    json_route("/detokenize", tokens.detokenize, tokens.DetokenizeBody),
    *(Route(path, control.model_info) for path in ("/model_info", "/get_model_info")),
    *(Route(path, control.server_info) for path in ("/server_info", "/get_server_info")),
    Route("/get_load", control.get_load),
    Route("/version", control.version),
    Route("/openapi.json", openapi.serve),
    json_route("/v1/messages/count_tokens", messages.count_tokens, MessagesBody),
    Route("/v1/messages/batches{rest:path}", messages.refuse_batches, methods=_ANY, include_in_schema=False),
    Route("/api/version", ollama.version),
    Route("/api/tags", ollama.tags),
    Route("/api/ps", ollama.running),
    json_route("/api/show", ollama.show, ollama.NameBody),
    json_route("/api/pull", ollama.pull, ollama.PullBody),
    *(
        Route(f"/api/{path}", ollama.refuse_managing, methods=_ANY, include_in_schema=False)
        for path in ("create", "blobs/{digest}", "copy", "delete", "push")
    ),
]
OPEN_PATHS = {route.path for route in OPEN}
CHANGING_PATHS = {route.path for route in CHANGING}
WORKING_PATHS = {route.path for route in WORKING}
STORING_PREFIXES = tuple({route.path.partition("{")[0] for route in STORING})
_BY_PATH = {route.path: route for route in (*OPEN, *CHANGING, *WORKING, *OTHERS)}


def dialect_at(path: str) -> Dialect:
    return dialect_of(_BY_PATH.get(path), path)
