"""The Python API: the server's admission and engine, without the server."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from ferrule.admission.draft import Draft
from ferrule.config import DEFAULT_MODEL, Settings
from ferrule.errors import StartupError, Unavailable
from ferrule.job import Caller, Cause, Job
from ferrule.outputs import PoolingOutput, PoolingRequestOutput, RequestOutput, pooling_output, request_output
from ferrule.prompts import Adapters, Conversation, Params, Prompt, as_batch, chat_drafts, prompt_draft, prompt_drafts
from ferrule.scoring import Pairs
from ferrule.service import Service, new_id

T = TypeVar("T")


class LLM:
    """A loaded model. `settings` are the flags of `ferrule serve`, such as `threads` and `max_model_len`."""

    def __init__(self, model: str = DEFAULT_MODEL, **settings: Any) -> None:
        if settings.get("data_parallel_size", 1) != 1:
            raise StartupError("Replicas need `ferrule serve --data-parallel-size`; an LLM is one engine.")
        settings.setdefault("max_queued_requests", None)  # a call feeds the engine at its own pace
        self._service = Service(Settings(model=str(model), **settings))
        # A loop of its own, so that calls work from any thread and inside a notebook's running loop.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_run_and_close, args=[self._loop], name="ferrule-loop", daemon=True).start()
        self._finalizer = weakref.finalize(self, _shut_down, self._service, self._loop)

    def generate(
        self, prompts: Prompt | Sequence[Prompt], sampling_params: Params = None, *, lora_request: Adapters = None
    ) -> list[RequestOutput]:
        """Continues each prompt: text, or one of vLLM's prompt dicts."""
        return self._generate(prompt_drafts(prompts, sampling_params, lora_request))

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        lora_request: Adapters = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of several."""
        options = {
            "tools": tools,
            "tool_choice": tool_choice,
            "parallel_tool_calls": parallel_tool_calls,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": dict(chat_template_kwargs or {}),
        }
        return self._generate(chat_drafts(messages, sampling_params, lora_request, options))

    def embed(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        truncate_prompt_tokens: int | None = None,
        dimensions: int | None = None,
        use_activation: bool | None = None,
    ) -> list[PoolingRequestOutput]:
        """Each result has `outputs.embedding`."""
        options = {"truncate_prompt_tokens": truncate_prompt_tokens, "use_activation": use_activation}
        return self._pool(prompts, "embed", options | {"dimensions": dimensions}, "model")

    def encode(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        pooling_task: str | None = None,
        truncate_prompt_tokens: int | None = None,
        use_activation: bool | None = None,
    ) -> list[PoolingRequestOutput]:
        """Each result has `outputs.data`, for the task embed, token_embed or classify; by default the model's own."""
        options = {"truncate_prompt_tokens": truncate_prompt_tokens, "use_activation": use_activation}
        return self._pool(
            prompts, "pool" if pooling_task in (None, "generate") else pooling_task, options, "pooling_task"
        )

    def score(
        self,
        queries: str | Sequence[str],
        documents: str | Sequence[str],
        /,
        *,
        truncate_prompt_tokens: int | None = None,
        use_activation: bool | None = None,
    ) -> list[PoolingRequestOutput]:
        """Each document's result has `outputs.score`, against the one query or against its own."""
        template = Draft(fields={"truncate_prompt_tokens": truncate_prompt_tokens, "use_activation": use_activation})
        pairs = Pairs(
            {"queries": queries, "documents": documents}, template, self._service.model.runner.abilities.pooler
        )
        results = self._answer(pairs.drafts, pooling_output)
        scores = pairs.scores([each.outputs.data for each in results])
        return [
            replace(result, outputs=PoolingOutput(data=np.array([score], np.float32)))
            for result, score in zip(results[-len(scores) :], scores, strict=True)
        ]

    def close(self) -> None:
        """Stops the engine. Calls that are under way fail."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _generate(self, drafts: list[Draft]) -> list[RequestOutput]:
        return self._answer(drafts, partial(request_output, vocabulary=self._service.model.vocabulary))

    def _pool(
        self, prompts: Prompt | Sequence[Prompt], task: object, options: Mapping[str, object], task_name: str
    ) -> list[PoolingRequestOutput]:
        drafts = [
            replace(
                draft, task=task, fields={**draft.fields, **options}, spelling={**draft.spelling, "task": task_name}
            )
            for draft in map(prompt_draft, as_batch(prompts))
        ]
        return self._answer(drafts, pooling_output)

    def _answer(self, drafts: list[Draft], read: Callable[[Job], T]) -> list[T]:
        if not self._finalizer.alive:
            raise Unavailable("This LLM has been closed.")
        future = asyncio.run_coroutine_threadsafe(_answer_all(self._service, drafts, read), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, this aborts the work


async def _answer_all(service: Service, drafts: list[Draft], read: Callable[[Job], T]) -> list[T]:
    slots = asyncio.Semaphore(2 * service.settings.max_num_seqs)  # keeps the engine fed and its queue short

    async def answer(draft: Draft) -> T:
        async with slots:
            job = service.start(Caller(id=new_id()), [draft])
            try:
                await job.result()
            finally:
                job.abort(Cause.ASKED)
        return read(job)

    tasks = [asyncio.create_task(answer(draft)) for draft in drafts]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _run_and_close(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.run_until_complete(_settle())
    loop.close()


async def _settle() -> None:
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)


def _shut_down(service: Service, loop: asyncio.AbstractEventLoop) -> None:
    service.close()
    loop.call_soon_threadsafe(loop.stop)
