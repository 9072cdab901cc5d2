"""What a server says once it is ready."""

from __future__ import annotations

import json
import shlex
import socket
import sys
from dataclasses import dataclass

from ferrule.core.settings import ServerSettings
from ferrule.runners.protocol import cache_bytes
from ferrule.serving.service import Service

_POOLING_ROUTES = {"embed": "/v1/embeddings", "classify": "/classify", "token_classify": "/pooling"}
_QUESTION = "Is the sea salty?"
_TEXT = "Put your text here."
_ANSWERS = {"structured_outputs": {"choice": ["yes", "no"]}}


@dataclass(frozen=True)
class Banner:
    model: str
    request: str  # for curl, after the address
    has_playground: bool

    @classmethod
    def of(cls, service: Service, settings: ServerSettings) -> Banner:
        runner = service.model.runner
        where = f"{runner.threads} thread{'s' * (runner.threads > 1)}" if runner.device == "cpu" else runner.device
        if (ranks := service.settings.tensor_parallel_size) > 1:
            where += f", in {ranks} ranks"
        memory = f"{runner.weight_bytes / 1e6:,.0f} MB of weights"
        if not runner.abilities.pooler:
            room, tokens = cache_bytes(runner) / 1e6, runner.page_count * runner.page_size
            memory += f", and up to {room:,.0f} MB of KV cache for {tokens:,} tokens"
        model = f"{service.settings.name}, context {runner.context_length}: {runner.kernel} on {where}\n{memory}"
        key = ' -H "Authorization: Bearer $FERRULE_API_KEY"' * bool(settings.api_key)
        if service.tuned_name:
            model = f"{service.tuned_name}, tuned from {model}"
        request = _example(service)
        return cls(model, request + key, request.startswith("/v1/chat"))


def _example(service: Service) -> str:
    abilities, body = service.model.runner.abilities, dict[str, object]()
    if abilities.speech:
        return "/v1/audio/transcriptions -F file=@recording.wav"
    if service.tuned_name:
        route = "/v1/chat/completions"
        body = {"model": service.tuned_name, "messages": [{"role": "user", "content": _TEXT}]}
    elif service.settings.skip_tokenizer_init:
        route, body = "/encode" if abilities.pooler else "/generate", {"input_ids": [11, 12, 13]}
    elif abilities.pooler:
        route, body = _POOLING_ROUTES[abilities.pooler.tasks[0]], {"input": _QUESTION}
    elif service.model.chat_template:
        route, body = "/v1/chat/completions", {"messages": [{"role": "user", "content": _QUESTION}], **_ANSWERS}
    else:
        route, body = "/v1/completions", {"prompt": _QUESTION, **_ANSWERS}
    return f"{route} -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}"


def greet(banner: Banner, listener: socket.socket, takes_work: bool = True) -> None:
    host, port, *_ = listener.getsockname()
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    lines = [
        banner.model,
        f"Serving on {url}" + " (open it for the playground)" * (takes_work and banner.has_playground),
    ]
    print("\n".join([*lines, *[f"Try: curl {url}{banner.request}"] * takes_work]), file=sys.stderr, flush=True)
