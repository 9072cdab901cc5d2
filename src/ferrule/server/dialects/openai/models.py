"""GET /v1/models"""

from __future__ import annotations

from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from ferrule.core.errors import NotFound, brief
from ferrule.core.types import Json
from ferrule.server.exchange import require_model
from ferrule.server.wire import json_response
from ferrule.serving.service import Service


async def list_models(request: Request) -> Response:
    cards = list(model_cards(request).values())
    # TypeSafe's client reads these.
    models = [
        {"name": each["id"], "description": each["root"], "release_date": each["created_at"][:10]} for each in cards
    ]
    return json_response({"object": "list", "data": cards, "models": models})


async def get_model(request: Request) -> Response:
    return json_response(model_card(request, request.path_params["name"]))


def model_card(request: Request, name: str) -> Json:
    service, cards = request.app.state.service, model_cards(request)
    card = cards.get(name) or cards.get(require_model(service, name) or service.settings.name)
    if card is None:
        raise NotFound("model", f"does not exist: {brief(name)}")
    return card


def model_cards(request: Request) -> dict[str, Json]:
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
        # Anthropic's clients read these, and `display_name`.
        "type": "model",
        "created_at": datetime.fromtimestamp(int(service.started), UTC).isoformat(),
        "max_input_tokens": service.model.runner.context_length,
    }
    adapters = service.gate.adapters.named.values()
    cards = [base | tuned.card] if (tuned := request.app.state.tuned) else []
    cards += [base, *(base | {"id": each.name, "root": each.path, "parent": own} for each in adapters)]
    return {str(card["id"]): card | {"display_name": card["id"]} for card in cards}
