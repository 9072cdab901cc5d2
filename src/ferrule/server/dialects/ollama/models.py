"""The routes that describe models, and those with which Ollama would manage them."""

from __future__ import annotations

import hashlib

from starlette.requests import Request
from starlette.responses import Response

from ferrule.core.errors import NotFound, Refusal
from ferrule.core.types import Json
from ferrule.core.version import __version__
from ferrule.server.body import Body
from ferrule.server.dialects.ollama.dialect import OLLAMA, timestamp
from ferrule.server.dialects.openai.models import model_card, model_cards
from ferrule.server.wire import json_response, to_json
from ferrule.serving.service import Service

API_VERSION = "0.12.11"  # programs choose features by it, so it is that of an Ollama whose API is served here
_NEVER = "2262-01-01T00:00:00Z"  # Go counts nanoseconds up to that year
_SERVE = "run `ferrule serve MODEL` with a hub name, a folder or a GGUF file"
_CREATE = f"To serve your own files, {_SERVE}; `ferrule tune` makes a model for a task."
_ADVICE = {
    "create": _CREATE,
    "blobs": _CREATE,
    "copy": "To serve a model under another name, start the server with --served-model-name.",
    "delete": "To free the disk, stop the server and run `hf cache rm`.",
    "push": "To share a model, upload its folder with `hf upload`.",
}
_SIZES = {
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "vocab_size": "vocab_size",
}
_DEFAULTS = {name: name for name in ("temperature", "top_k", "top_p", "min_p")} | {
    "repetition_penalty": "repeat_penalty"
}


class NameBody(Body):
    model: str | None = None
    name: str | None = None  # its older spelling
    verbose: bool = False


class PullBody(NameBody):
    stream: bool = True
    insecure: bool = False


async def version(request: Request) -> Response:
    return json_response({"version": API_VERSION, "ferrule": __version__})


async def tags(request: Request) -> Response:
    service = request.app.state.service
    return json_response({"models": [_entry(service, card) for card in model_cards(request).values()]})


async def running(request: Request) -> Response:
    service: Service = request.app.state.service
    runner = service.model.runner
    state = {
        "expires_at": _NEVER,
        "size_vram": 0 if runner.device == "cpu" else runner.weight_bytes,
        "context_length": runner.context_length,
    }
    return json_response({"models": [_entry(service, card) | state for card in model_cards(request).values()]})


async def show(request: Request, body: NameBody) -> Response:
    service: Service = request.app.state.service
    card, model = _card(request, body), service.model
    body.sent.leave(*["verbose"] * body.verbose)
    family, config = _family(service), model.config.get("text_config") or model.config
    info = {"general.architecture": family, f"{family}.context_length": model.runner.context_length}
    info |= {f"{family}.{theirs}": config[ours] for ours, theirs in _SIZES.items() if ours in config}
    defaults = {theirs: model.generation_config.get(ours) for ours, theirs in _DEFAULTS.items()}
    return json_response(
        {
            "modelfile": f"FROM {card['root']}\n",
            "parameters": "\n".join(f"{name} {value}" for name, value in defaults.items() if value is not None),
            "template": model.chat_template or "",
            "details": _details(service, card),
            "model_info": info,
            "capabilities": ["completion"] if "tuned" in card else _capabilities(service),
            "modified_at": timestamp(service.started),
        }
    )


async def pull(request: Request, body: PullBody) -> Response:
    """Programs pull their model at each start, and the served one is there already."""
    try:
        _card(request, body)
    except NotFound as absent:
        raise NotFound("model", f"{absent.reason}. A running server downloads nothing; {_SERVE}") from None
    done = {"status": "success"}
    return Response(OLLAMA.frame(done), media_type=OLLAMA.stream_type) if body.stream else json_response(done)


async def refuse_managing(request: Request) -> Response:
    action = request.scope["path"].split("/")[2]
    raise Refusal(None, f"Ferrule keeps no store of models, so it has no /api/{action}. {_ADVICE[action]}")


def _card(request: Request, body: NameBody) -> Json:
    if not (name := body.model or body.name):
        raise Refusal("model", "is required")
    return model_card(request, str(OLLAMA.plain_name(name, request.app.state.service)))


def _entry(service: Service, card: Json) -> Json:
    """The digest is of the model's description; reading all its weights would take seconds."""
    description = [card["root"], card.get("tuned"), service.model.config]
    return {
        "name": card["id"],
        "model": card["id"],
        "modified_at": timestamp(service.started),
        "size": service.model.runner.weight_bytes,
        "digest": hashlib.sha256(to_json(description)).hexdigest(),
        "details": _details(service, card),
    }


def _family(service: Service) -> str:
    return str(service.model.config.get("model_type") or "unknown")


def _details(service: Service, card: Json) -> Json:
    return {
        "parent_model": card["parent"] or "",
        "format": "gguf" if "gguf" in service.settings.model.lower() else "safetensors",
        "family": _family(service),
        "families": [_family(service)],
        "parameter_size": "",
        "quantization_level": service.model.runner.quantization or "",
    }


def _capabilities(service: Service) -> list[str]:
    abilities = service.model.runner.abilities
    if abilities.pooler:
        return ["embedding"] if "embed" in abilities.pooler.tasks else []
    has = {
        "completion": not abilities.speech,
        "tools": service.model.chat_template and not abilities.encoder,
        "thinking": service.gate.prompts.template.traits.thought_format,
        "vision": abilities.vision,
    }
    return [name for name, is_there in has.items() if is_there]
