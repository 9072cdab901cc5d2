"""POST /tokenize and /detokenize"""

from __future__ import annotations

import asyncio
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.request_input import Options, RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.params import TextOrIds, TokenIds, expecting
from ferrule.server.body import Body, Flat
from ferrule.server.exchange import require_model
from ferrule.server.fields import Messages
from ferrule.server.owners import owner_of
from ferrule.server.wire import json_response
from ferrule.serving.service import Service

_OPTIONS = ["add_special_tokens", "add_generation_prompt", "continue_final_message", "chat_template_kwargs", "tools"]


class TokenizeBody(Body):
    model: str | None = None
    prompt: TextOrIds | None = None
    messages: Messages | None = None
    return_token_strs: bool = False
    options: Annotated[Options, Flat(only=_OPTIONS)]


class DetokenizeBody(Body):
    model: str | None = None
    tokens: Annotated[TokenIds, expecting("a list of token ids")]
    skip_special_tokens: bool = False


def _service_with(request: Request, model: str | None) -> Service:
    service: Service = request.app.state.service
    service.gate.adapters.find(require_model(service, model))
    return service


async def tokenize(request: Request, body: TokenizeBody) -> Response:
    service = _service_with(request, body.model)
    if body.prompt is None and body.messages is None:
        raise Refusal("prompt", "or else messages is required")
    request_input = RequestInput(
        owner=owner_of(request),
        prompt=() if body.prompt is None else body.prompt,
        messages=body.messages,
        options=body.options,
    )
    tokens = await service.gate.tokenize(request_input)
    texts = list(map(service.model.vocabulary.token_name, tokens)) if body.return_token_strs else None
    reply = {"tokens": tokens, "count": len(tokens), "max_model_len": service.model.runner.context_length}
    return json_response(reply | {"token_strs": texts})


async def detokenize(request: Request, body: DetokenizeBody) -> Response:
    service = _service_with(request, body.model)
    text = await asyncio.to_thread(service.gate.detokenize, body.tokens, body.skip_special_tokens)
    return json_response({"prompt": text, "text": text})
