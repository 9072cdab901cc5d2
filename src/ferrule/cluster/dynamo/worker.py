"""Registers a service with Dynamo, and answers its frontend."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import Any

from dynamo.llm import KvEventPublisher, ModelInput, ModelRuntimeConfig, ModelType, WorkerType, register_model
from dynamo.runtime import DistributedRuntime
from starlette.types import ASGIApp

from ferrule.cluster.dynamo.events import KvEvents
from ferrule.cluster.dynamo.tokens import chunk_for, read_request
from ferrule.cluster.handover import Handover
from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable, first_line
from ferrule.core.settings import WorkerSettings
from ferrule.core.types import Json
from ferrule.engine.pages import Watcher
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.gguf.names import is_gguf
from ferrule.server.dialects.openai.chat import Chat
from ferrule.server.dialects.openai.completions import Completions
from ferrule.server.launch import Attachment
from ferrule.serving.job import Caller, Cause, Job, Preparation
from ferrule.serving.service import Service, new_id

_COMPONENTS = {"both": "backend", "prefill": "prefill", "decode": "backend"}
_ROUTER_SECONDS = 1  # for the frontend to hear that a worker is leaving

_Replies = AsyncGenerator[Json, None]
_Handler = Callable[[Json, Any], _Replies]


class DynamoWorker(Attachment):
    takes_http_work = False

    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._background: set[asyncio.Future[Any]] = set()
        self._serving: list[asyncio.Future[Any]] = []

    @property
    def is_busy(self) -> bool:
        return self._settings.role == "prefill" and self._handover.is_holding

    async def start(self, service: Service, app: ASGIApp) -> None:
        abilities, settings = service.model.runner.abilities, self._settings
        if abilities.pooler or abilities.encoder:
            raise StartupError(
                "A Dynamo worker needs a model that is a decoder alone; use `ferrule serve` for this one."
            )
        if is_gguf(service.settings.model):
            raise StartupError("Dynamo's frontend does not read GGUF; use the model's safetensors, or `ferrule serve`.")
        self._service = service
        if settings.role != "both":
            self._handover = Handover(service, settings.handover_timeout)
        try:
            await self._join()
        except Exception as error:  # the runtime has no narrower type
            raise StartupError(
                f"Dynamo cannot be joined ({first_line(error)}); check DYN_DISCOVERY_BACKEND."
            ) from error
        print(f"Joined Dynamo as {settings.namespace}.{_COMPONENTS[settings.role]}", file=sys.stderr, flush=True)

    async def withdraw(self) -> None:
        with suppress(Exception):  # discovery may be down, and the worker leaves all the same
            await self._endpoint.unregister_endpoint_instance()
        await asyncio.sleep(_ROUTER_SECONDS)

    async def stop(self) -> None:
        self._service.engine.watch_pages(Watcher())
        self._runtime.shutdown()
        await asyncio.wait(self._serving)

    async def _join(self) -> None:
        service, role, runner = self._service, self._settings.role, self._service.model.runner
        discovery = os.environ.get("DYN_DISCOVERY_BACKEND", "etcd")
        self._runtime = DistributedRuntime(
            asyncio.get_running_loop(), discovery, os.environ.get("DYN_REQUEST_PLANE", "tcp")
        )
        self._endpoint = self._runtime.endpoint(f"{self._settings.namespace}.{_COMPONENTS[role]}.generate")
        if role != "both":
            self._pages_endpoint = self._runtime.endpoint(f"{self._settings.namespace}.prefill.pages")
        if role == "prefill":
            self._serving.append(asyncio.ensure_future(self._pages_endpoint.serve_endpoint(self._give_pages)))
        elif role == "decode":
            self._prefill_workers = await self._pages_endpoint.client()
        if not self._settings.use_worker_tokenizer:
            events = KvEvents(
                KvEventPublisher(self._endpoint, kv_block_size=runner.page_size, enable_local_indexer=True)
            )
            service.engine.watch_pages(events)

        limits = ModelRuntimeConfig()
        limits.context_length, limits.total_kv_blocks = runner.context_length, runner.page_count
        limits.enable_local_indexer = not self._settings.use_worker_tokenizer  # a router that starts later catches up
        limits.max_num_seqs = service.settings.max_num_seqs
        limits.max_num_batched_tokens = service.settings.max_num_batched_tokens
        limits.tool_call_parser = self._settings.dyn_tool_call_parser
        limits.reasoning_parser = self._settings.dyn_reasoning_parser
        if self._settings.dyn_tool_call_parser:  # so that every call's arguments are constrained, under auto too
            limits.set_structural_tag({"scope": "always", "schema": "strict"})
        if self._settings.dyn_reasoning_parser:  # so that a tool's tag leaves the thought before it to us
            limits.set_engine_specific("tool_call_structural_tag_reasoning_gate", "true")
        kind, needs = {
            "both": (WorkerType.Aggregated, None),
            "prefill": (WorkerType.Prefill, [[WorkerType.Decode]]),
            "decode": (WorkerType.Decode, [[WorkerType.Prefill]]),
        }[role]
        await register_model(
            ModelInput.Text if self._settings.use_worker_tokenizer else ModelInput.Tokens,
            ModelType.Prefill if role == "prefill" else ModelType.Chat | ModelType.Completions,
            self._endpoint,
            str(Checkpoint(service.settings.model, revision=service.settings.revision).folder),
            service.settings.name,
            worker_type=kind,
            needs=needs,
            kv_cache_block_size=runner.page_size,
            runtime_config=limits,
        )
        handler = (
            self._text if self._settings.use_worker_tokenizer else self._prefill if role == "prefill" else self._tokens
        )
        self._serving.append(asyncio.ensure_future(self._endpoint.serve_endpoint(_with_error_events(handler))))

    async def _tokens(self, request: Json, context: Any) -> _Replies:
        given = (
            (request.get("prefill_result") or {}).get("disaggregated_params")
            if self._settings.role == "decode"
            else None
        )
        ticket, is_pulled = new_id(), False

        async def pull(wish: Json) -> AsyncIterator[bytes]:
            nonlocal is_pulled
            async for piece in self._pull(given or {}, wish):
                yield piece
            is_pulled = True

        job = self._start(request, context, partial(self._handover.take, ticket, pull) if given else None)
        try:
            with self._following(job, context):
                is_held = bool(given)
                async for update in job.updates():
                    if is_held:
                        is_held = False
                        self._handover.release(ticket)
                    _require_unaborted(job)
                    yield chunk_for(job, update, self._service.model.vocabulary)
        finally:
            if given:
                job.task.add_done_callback(lambda _: self._handover.release(ticket))
                if not is_pulled:
                    self._in_background(self._end_hold(given))

    async def _prefill(self, request: Json, context: Any) -> _Replies:
        """The frontend has lowered max_tokens to 1, so the room for the answer is the decode worker's to check."""
        ticket, limits = new_id(), (request.get("stop_conditions") or {}) | {"max_tokens": None, "min_tokens": None}
        job = self._start(request | {"stop_conditions": limits}, context, partial(Handover.prefill_only, ticket))
        job.task.add_done_callback(
            lambda _: (
                self._handover.release(ticket)
                if job.abort_cause or job.error
                else self._handover.start_deadline(ticket)
            )
        )
        with self._following(job, context):
            (answer,) = await job.result()
            _require_unaborted(job)
            params = {"ticket": ticket, "worker": str(self._pages_endpoint.connection_id())}
            yield chunk_for(job, answer, self._service.model.vocabulary) | {"disaggregated_params": params}

    async def _text(self, request: Json, context: Any) -> _Replies:
        exchange = (Chat if "messages" in request else Completions)(self._service)
        body: Json = request | {"stream": True, "stream_options": {"include_usage": True}, "request_id": context.id()}
        priority = ((body.pop("nvext", None) or {}).get("agent_hints") or {}).get("priority")
        exchange.begin(body | ({"priority": -priority} if priority else {}), context.trace_headers() or {})
        with self._following(exchange.job, context):
            await exchange.job.admitted()
            async for event in exchange.events():
                _require_unaborted(exchange.job)
                yield event

    def _start(self, request: Json, context: Any, prepare: Preparation | None) -> Job:
        caller = Caller(id=context.id(), stream=True, headers=context.trace_headers() or {})
        try:
            return self._service.start(caller, [read_request(request, self._service.model.vocabulary)], prepare=prepare)
        except Refusal as refusal:
            return self._service.start(caller, [], refusal)

    @contextmanager
    def _following(self, job: Job, context: Any) -> Iterator[None]:
        """Dynamo may close a generator long after its client has left, so the abort does not wait for that."""
        stopped = asyncio.ensure_future(context.async_killed_or_stopped())
        stopped.add_done_callback(lambda _: job.abort(Cause.DISCONNECT))
        try:
            yield
        except FerruleError:
            if job.abort_cause is not Cause.DISCONNECT:
                raise
        finally:
            stopped.cancel()

    async def _give_pages(self, wish: Json) -> AsyncIterator[Json]:
        async for piece in self._handover.give(wish):
            yield {"pages": piece}

    async def _pull(self, given: Json, wish: Json) -> AsyncIterator[bytes]:
        stream = await self._prefill_workers.direct(wish | {"ticket": given["ticket"]}, int(given["worker"]))
        async for reply in stream:
            yield bytes(reply.data()["pages"])

    async def _end_hold(self, given: Json) -> None:
        with suppress(Exception):  # if the prefill worker is alive, its deadline will do it
            async with asyncio.timeout(self._handover.seconds):
                await anext(self._pull(given, {"pages": []}), None)

    def _in_background(self, work: Any) -> None:
        self._background.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._background.discard)


def _with_error_events(handler: _Handler) -> _Handler:
    """Dynamo would make the same event of an exception, but print its traceback too."""

    async def handle(request: Json, context: Any) -> _Replies:
        try:
            async with aclosing(handler(request, context)) as replies:
                async for reply in replies:
                    yield reply
        except FerruleError as error:
            yield {"_dynamo_annotated": True, "event": "error", "error": _in_dynamos_words(error)}

    return handle


def _in_dynamos_words(error: FerruleError) -> Json:
    if isinstance(error, Refusal):  # a client is shown only what is public
        public = {"type": "message", "message": str(error)}
        return {"error_type": {"Backend": "InvalidArgument"}, "message": str(error), "public": public}
    kind = "EngineShutdown" if isinstance(error, Unavailable) else "Unknown"
    return {"error_type": {"Backend": kind}, "message": str(error)}


def _require_unaborted(job: Job) -> None:
    """Dynamo has no reason for an abort that a client could not take for a whole answer."""
    if job.aborted:
        raise Unavailable(f"The request was aborted: {job.abort_cause}.")
