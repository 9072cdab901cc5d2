"""Routes that report on the server, and routes that change it."""

from __future__ import annotations

import asyncio
import dataclasses
from contextlib import suppress
from typing import Annotated, ClassVar

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ferrule.core.errors import Refusal
from ferrule.core.output import Output
from ferrule.core.params import given_fields
from ferrule.core.request import Pooling, Sampling
from ferrule.core.request import Request as EngineRequest
from ferrule.core.types import Json
from ferrule.core.version import __version__
from ferrule.server.body import Body, Flat
from ferrule.server.owners import owner_of
from ferrule.server.wire import json_response
from ferrule.serving.job import Cause
from ferrule.serving.observe.request_log import LogSettings
from ferrule.serving.service import Service

_HEALTH_SECONDS, _LOOK_SECONDS = 20, 0.05
_SGLANG_NAMES = {
    "model": "model_path",
    "max_num_seqs": "max_running_requests",
    "max_num_batched_tokens": "chunked_prefill_size",
    "gpu_memory_utilization": "mem_fraction_static",
}


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def health(request: Request) -> Response:
    return Response(status_code=200 if _service(request).healthy else 503)


async def health_generate(request: Request) -> Response:
    """Counts in no metric or log. It takes no request's place: on a full engine, the steps of others are the proof."""
    service, loop, finishes = _service(request), asyncio.get_running_loop(), asyncio.Queue[bool]()
    if not service.healthy:
        return Response(status_code=503)
    abilities, engine = service.model.runner.abilities, service.engine
    probe = EngineRequest(
        prompt=tuple(service.model.vocabulary.encode("a", True)) if abilities.pooler else (0,),
        sampling=Sampling(max_tokens=1),
        priority=2**64,
        source=abilities.encoder.blank_source() if abilities.encoder else None,
        pooling=Pooling(task="embed") if abilities.pooler else None,
    )

    def hear(output: Output) -> None:
        loop.call_soon_threadsafe(finishes.put_nowait, bool(output.tokens) or output.pooled is not None)

    engine.submit(probe, hear)
    steps_before, deadline = engine.steps, loop.time() + _HEALTH_SECONDS
    try:
        while loop.time() < deadline:
            has_stepped = engine.steps > steps_before + 1  # the first may have begun before the probe came
            with suppress(TimeoutError):
                return Response(status_code=200 if await asyncio.wait_for(finishes.get(), _LOOK_SECONDS) else 503)
            if has_stepped:
                return Response()
        return Response(status_code=503)
    finally:
        engine.abort(probe)


async def version(request: Request) -> Response:
    return json_response({"version": __version__})


async def metrics(request: Request) -> Response:
    return Response(_service(request).metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _model_info(service: Service) -> Json:
    settings, config, abilities = service.settings, service.model.config, service.model.runner.abilities
    return {
        "model_path": settings.model,
        "served_model_name": settings.name,
        "tokenizer_path": settings.tokenizer or settings.model,
        "is_generation": abilities.pooler is None,
        "weight_version": "default",
        "model_type": config.get("model_type"),
        "architectures": config.get("architectures"),
        "has_image_understanding": abilities.vision is not None,
        "has_audio_understanding": abilities.speech is not None,
    }


async def model_info(request: Request) -> Response:
    return json_response(_model_info(_service(request)))


async def server_info(request: Request) -> Response:
    service = _service(request)
    runner, launch = service.model.runner, dataclasses.asdict(service.settings)
    del launch["otlp_traces_endpoint"]  # a URL can hold a password
    del launch["data_parallel_rank"]
    info = {_SGLANG_NAMES.get(name, name): value for name, value in launch.items()} | service.log.settings.model_dump()
    info |= _model_info(service) | {
        "context_length": runner.context_length,
        "max_total_num_tokens": runner.page_count * runner.page_size,
        "page_size": runner.page_size,
        "disable_radix_cache": not service.settings.enable_prefix_caching,
        "enable_trace": bool(service.settings.otlp_traces_endpoint),
        "kernel": runner.kernel,
        "threads": runner.threads,
        "device": runner.device,
        "quantization": runner.quantization,
        "kv_cache_dtype": runner.kv_cache_dtype,
        "tp_size": service.settings.tensor_parallel_size,
        "dp_size": service.settings.data_parallel_size,
    }
    state = _load(service) | {"touched_kv_pages": service.engine.stats().touched_pages}
    return json_response(info | {"version": __version__, "internal_states": [state]})


def _load(service: Service) -> Json:
    stats = service.engine.stats()
    return {
        "dp_rank": service.settings.data_parallel_rank,
        "num_reqs": stats.running + stats.waiting,
        "num_waiting_reqs": stats.waiting,
        "num_tokens": stats.tokens,
    }


async def get_load(request: Request) -> Response:
    return json_response([_load(_service(request))])


class AbortBody(Body):
    rid: str | None = None
    abort_all: bool = False


async def abort_request(request: Request, body: AbortBody) -> Response:
    if body.abort_all:
        for job in _service(request).jobs_of(owner_of(request)):
            job.abort(Cause.ASKED)
    elif body.rid is not None:
        _service(request).abort(body.rid, owner_of(request))
    else:
        raise Refusal("rid", "should be a request's id, unless abort_all is true")
    return Response()


async def reset_prefix_cache(request: Request) -> Response:
    if len(request.app.state.server_settings.api_key) > 1:
        _service(request).gate.salts.forget_prefixes(owner_of(request))
    else:
        await asyncio.wrap_future(_service(request).engine.forget_prefixes())
    return json_response({"success": True})


async def reset_mm_cache(request: Request) -> Response:
    if image_cache := _service(request).gate.prompts.image_cache:
        image_cache.reset(owner_of(request))
    return Response()


async def flush_cache(request: Request) -> Response:
    if _service(request).jobs_of(owner_of(request)):
        return PlainTextResponse("The cache was not flushed, because requests are active.\n", 400)
    await reset_prefix_cache(request)
    return PlainTextResponse("Cache flushed.\n")


class LoggingBody(Body):
    may_be_empty: ClassVar[bool] = True

    changes: Annotated[LogSettings, Flat()]


async def configure_logging(request: Request, body: LoggingBody) -> Response:
    _service(request).log.configure(given_fields(body.changes))
    return Response()
