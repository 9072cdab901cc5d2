"""POST /v1/constraints/check"""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.request_input import RequestInput
from ferrule.admission.verdict import verdict_on
from ferrule.server.body import Body
from ferrule.server.exchange import require_model
from ferrule.server.wire import json_response, read_json, unless_disconnected


async def check_constraint(request: Request) -> Response:
    service, body = request.app.state.service, Body(await read_json(request))
    require_model(service, body.take("model"))
    fields = body.take_fields(["tools", "tool_choice", "parallel_tool_calls"])
    request_input = RequestInput(fields=fields, constraints=body.take_constraints())
    verdict = await unless_disconnected(
        verdict_on(request_input, service.gate, service.model.vocabulary), request.receive
    )
    return json_response(verdict, headers=body.ignored_header())
