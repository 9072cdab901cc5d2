"""POST /tokenize and /detokenize"""

from __future__ import annotations

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.request_input import RequestInput
from ferrule.server.body import Body
from ferrule.server.exchange import require_model
from ferrule.server.wire import json_response, read_json
from ferrule.serving.service import Service

TOKENIZE_FIELDS = [
    "add_special_tokens",
    "add_generation_prompt",
    "continue_final_message",
    "chat_template_kwargs",
    "tools",
]


async def _read(request: Request) -> tuple[Service, Body]:
    service, body = request.app.state.service, Body(await read_json(request))
    require_model(service, body.take("model"))
    return service, body


async def tokenize(request: Request) -> Response:
    service, body = await _read(request)
    request_input = RequestInput(
        prompt=body.take("prompt"), messages=body.take("messages"), fields=body.take_fields(TOKENIZE_FIELDS)
    )
    with_texts = body.take_flag("return_token_strs")
    tokens = await service.gate.tokenize(request_input)
    texts = list(map(service.model.vocabulary.token_name, tokens)) if with_texts else None
    reply = {"tokens": tokens, "count": len(tokens), "max_model_len": service.model.runner.context_length}
    return json_response(reply | {"token_strs": texts}, headers=body.ignored_header())


async def detokenize(request: Request) -> Response:
    service, body = await _read(request)
    text = await asyncio.to_thread(service.gate.detokenize, body.take("tokens"), body.take_flag("skip_special_tokens"))
    return json_response({"prompt": text, "text": text}, headers=body.ignored_header())
