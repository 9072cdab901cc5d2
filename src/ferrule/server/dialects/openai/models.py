"""GET /v1/models"""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from ferrule.core.errors import NotFound, brief
from ferrule.core.types import Json
from ferrule.server.exchange import require_model
from ferrule.server.wire import json_response
from ferrule.serving.service import Service


async def list_models(request: Request) -> Response:
    return json_response({"object": "list", "data": list(_cards(request).values())})


async def get_model(request: Request) -> Response:
    service, name = request.app.state.service, request.path_params["name"]
    cards = _cards(request)
    card = cards.get(name) or cards.get(require_model(service, name) or service.settings.name)
    if card is None:
        raise NotFound("model", f"does not exist: {brief(name)}")
    return json_response(card)


def _cards(request: Request) -> dict[str, Json]:
    service: Service = request.app.state.service
    own = service.settings.name
    base = {
        "id": own,
        "object": "model",
        "created": int(service.started),
        "owned_by": "ferrule",
        "root": service.settings.model,
        "parent": None,
        "max_model_len": service.model.runner.context_length,
    }
    adapters = service.gate.adapters.named.values()
    cards = [base | tuned.card] if (tuned := request.app.state.tuned) else []
    cards += [base, *(base | {"id": each.name, "root": each.path, "parent": own} for each in adapters)]
    return {str(card["id"]): card for card in cards}
