"""GET /v1/models"""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from ferrule.request import Json
from ferrule.server.exchange import require_model
from ferrule.server.wire import json_response
from ferrule.service import Service


async def list_models(request: Request) -> Response:
    return json_response({"object": "list", "data": [_card(request.app.state.service)]})


async def get_model(request: Request) -> Response:
    require_model(request.app.state.service, request.path_params["name"])
    return json_response(_card(request.app.state.service))


def _card(service: Service) -> Json:
    return {
        "id": service.settings.name,
        "object": "model",
        "created": int(service.started),
        "owned_by": "ferrule",
        "root": service.settings.model,
        "parent": None,
        "max_model_len": service.model.runner.context_length,
    }
