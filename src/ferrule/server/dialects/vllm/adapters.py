"""POST /v1/load_lora_adapter and /v1/unload_lora_adapter"""

from __future__ import annotations

import asyncio
import os

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ferrule.admission.adapters import Adapters
from ferrule.core.errors import Refusal, brief
from ferrule.server.body import Body
from ferrule.server.exchange import checked_id
from ferrule.server.wire import read_json

_SWITCHES = ("FERRULE_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_ALLOW_RUNTIME_LORA_UPDATING")


async def _read(request: Request) -> tuple[Adapters, Body, str]:
    if not any(os.environ.get(name, "").lower() in ("1", "true") for name in _SWITCHES):
        raise Refusal(None, f"Adapters change at run time only if the server has {_SWITCHES[1]}=1.")
    body = Body(await read_json(request))
    return request.app.state.service.gate.adapters, body, checked_id("lora_name", body.take("lora_name"))


async def load(request: Request) -> Response:
    adapters, body, name = await _read(request)
    path = body.take("lora_path")
    if not isinstance(path, str) or not path:
        raise Refusal("lora_path", f"should be a folder or a hub name, but is {brief(path)}")
    await asyncio.to_thread(adapters.load, name, path, body.take_flag("load_inplace"))
    return PlainTextResponse(f"Success: LoRA adapter '{name}' added.\n", headers=body.ignored_header())


async def unload(request: Request) -> Response:
    adapters, body, name = await _read(request)
    await asyncio.to_thread(adapters.unload, name)
    return PlainTextResponse(f"Success: LoRA adapter '{name}' removed.\n", headers=body.ignored_header())
