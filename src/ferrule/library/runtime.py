"""A service on an event loop of its own, so that calls work from any thread and inside any running loop."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import uvloop

from ferrule.admission.request_input import RequestInput
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal, StartupError, Unavailable
from ferrule.core.settings import Settings
from ferrule.library.outputs import CompletionOutput, completion_output
from ferrule.serving.answer import Answer
from ferrule.serving.job import Caller, Cause, Job
from ferrule.serving.service import Service, new_id

T = TypeVar("T")
R = TypeVar("R")


class Runtime:
    def __init__(self, model: object, settings: dict[str, Any]) -> None:
        if settings.get("data_parallel_size", 1) != 1:
            raise StartupError("Replicas need `ferrule serve --data-parallel-size`; an LLM is one engine.")
        settings.setdefault("max_queued_requests", None)  # a call feeds the engine at its own pace
        self.service = Service(Settings(model=str(model), **settings))
        self._loop, self._process = uvloop.new_event_loop(), os.getpid()
        threading.Thread(target=_run_and_close, args=[self._loop], name="ferrule-loop", daemon=True).start()
        self.close = weakref.finalize(self, _shut_down, self.service, self._loop, self._process)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, this aborts the work

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """From any loop. Cancelling it aborts the work."""
        if asyncio.get_running_loop() is self._loop:
            return await work
        return await asyncio.wrap_future(self._submit(work))

    def abort(self, job: Job) -> None:
        with suppress(RuntimeError):  # the loop has closed, and the job with it
            self._loop.call_soon_threadsafe(job.abort, Cause.ASKED)

    async def start(
        self, inputs: Sequence[RequestInput], stream: bool = False, headers: Mapping[str, str] | None = None
    ) -> Job:
        return self.service.start(Caller(id=new_id(), stream=stream, headers=headers or {}), inputs)

    async def next_part(self, job: Job, updates: AsyncIterator[Answer]) -> CompletionOutput | None:
        update = await anext(updates, None)
        if len(job.inputs) > 1:
            raise Refusal("multi_modal_data", "is longer than one window, so it cannot be streamed; use generate")
        return completion_output(job, update, self.service.model.vocabulary) if update else None

    async def finish(self, inputs: Sequence[RequestInput], headers: Mapping[str, str] | None = None) -> Job:
        job = await self.start(inputs, headers=headers)
        try:
            await job.result()
        finally:
            job.abort(Cause.ASKED)
        return job

    async def each(
        self,
        items: Iterable[T],
        work: Callable[[T], Awaitable[R]],
        shows_progress: bool,
        weight: int = 1,
        texts_in: Callable[[T], int] = lambda item: 1,
    ) -> list[R]:
        """Keeps the engine fed and its queue short. `weight` is the sequences in each item's work."""
        listed = list(items)

        async def answer(item: T) -> R:
            result = await work(item)
            advance(texts_in(item))
            return result

        async with progress(sum(map(texts_in, listed)) if shows_progress else 0) as advance:
            return await map_in_order(listed, answer, max(2, 2 * self.service.settings.max_num_seqs // weight))

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if os.getpid() != self._process:
            work.close()
            raise Unavailable(
                "This LLM was made before a fork, and its threads stayed in the parent; "
                "share it among threads, or make one in each process."
            )
        if not self.close.alive:
            work.close()
            raise Unavailable("This LLM has been closed.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)


@asynccontextmanager
async def progress(total: int) -> AsyncIterator[Callable[[int], object]]:
    if not total:
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit="text", smoothing=0) as bar:
        yield bar.update


def _run_and_close(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.run_until_complete(_settle())
    loop.close()


async def _settle() -> None:
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def _shut_down(service: Service, loop: asyncio.AbstractEventLoop, process: int) -> None:
    if os.getpid() == process:  # a forked child must leave its parent's helper processes alone
        service.close()
        loop.call_soon_threadsafe(loop.stop)
