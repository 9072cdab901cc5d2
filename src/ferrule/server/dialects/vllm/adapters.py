"""POST /v1/load_lora_adapter and /v1/unload_lora_adapter"""

from __future__ import annotations

import asyncio
import os

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ferrule.admission.adapters import Adapters
from ferrule.core.errors import Refusal
from ferrule.server.body import Body
from ferrule.server.fields import checked_id

_SWITCHES = ("FERRULE_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_ALLOW_RUNTIME_LORA_UPDATING")


class UnloadBody(Body):
    lora_name: str = ""


class LoadBody(UnloadBody):
    lora_path: str = ""
    load_inplace: bool = False


def _adapters(request: Request) -> Adapters:
    if not any(os.environ.get(name, "").lower() in ("1", "true") for name in _SWITCHES):
        raise Refusal(None, f"Adapters change at run time only if the server has {_SWITCHES[1]}=1.")
    adapters: Adapters = request.app.state.service.gate.adapters
    return adapters


async def load(request: Request, body: LoadBody) -> Response:
    adapters, name = _adapters(request), checked_id("lora_name", body.lora_name)
    if name == request.app.state.service.tuned_name:
        raise Refusal("lora_name", "is the tuned model's; choose another")
    if not body.lora_path:
        raise Refusal("lora_path", "is required, as a folder or a hub name")
    await asyncio.to_thread(adapters.load, name, body.lora_path, body.load_inplace)
    return PlainTextResponse(f"Success: LoRA adapter '{name}' added.\n")


async def unload(request: Request, body: UnloadBody) -> Response:
    adapters, name = _adapters(request), checked_id("lora_name", body.lora_name)
    await asyncio.to_thread(adapters.unload, name)
    return PlainTextResponse(f"Success: LoRA adapter '{name}' removed.\n")
