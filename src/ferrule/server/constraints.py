"""POST /v1/constraints/check"""

from __future__ import annotations

from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.request_input import Options, RequestInput
from ferrule.admission.verdict import verdict_on
from ferrule.server.body import Body, Flat
from ferrule.server.exchange import require_model
from ferrule.server.fields import Constraints
from ferrule.server.wire import json_response, unless_disconnected


class CheckBody(Body):
    model: str | None = None
    options: Annotated[Options, Flat(only=["tools", "tool_choice", "parallel_tool_calls"])]
    constraints: Constraints


async def check_constraint(request: Request, body: CheckBody) -> Response:
    require_model(service := request.app.state.service, body.model)
    request_input = RequestInput(options=body.options, constraints=body.constraints)
    verdict = await unless_disconnected(
        verdict_on(request_input, service.gate, service.model.vocabulary), request.receive
    )
    return json_response(verdict)
