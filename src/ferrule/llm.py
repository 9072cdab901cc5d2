"""The Python API: the server's admission and engine, without the server."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ferrule.admission.draft import Draft
from ferrule.config import DEFAULT_MODEL, Settings
from ferrule.errors import Refusal, Unavailable, brief
from ferrule.job import Caller, Cause
from ferrule.outputs import RequestOutput, request_output
from ferrule.params import SamplingParams
from ferrule.request import Json
from ferrule.service import Service, new_id

Prompt = str | Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """A loaded model. `settings` are the flags of `ferrule serve`, such as `threads` and `max_model_len`."""

    def __init__(self, model: str = DEFAULT_MODEL, **settings: Any) -> None:
        settings.setdefault("max_queued_requests", None)  # a call feeds the engine at its own pace
        self._service = Service(Settings(model=str(model), **settings))
        # A loop of its own, so that calls work from any thread and inside a notebook's running loop.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_run_and_close, args=[self._loop], name="ferrule-loop", daemon=True).start()
        self._finalizer = weakref.finalize(self, _shut_down, self._service, self._loop)

    def generate(self, prompts: Prompt | Sequence[Prompt], sampling_params: Params = None) -> list[RequestOutput]:
        """Continues each prompt: text, or a dict with `prompt` or `prompt_token_ids`, and perhaps `cache_salt`."""
        batch = [prompts] if isinstance(prompts, str | Mapping) else list(prompts)
        each = _one_each(sampling_params, len(batch))
        return self._answer([_prompt_draft(prompt, params) for prompt, params in zip(batch, each, strict=True)])

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of several."""
        is_batch = isinstance(messages, list | tuple) and all(isinstance(item, list | tuple) for item in messages)
        batch = list(messages) if is_batch else [messages]
        options = {
            "tools": tools,
            "tool_choice": tool_choice,
            "parallel_tool_calls": parallel_tool_calls,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": dict(chat_template_kwargs or {}),
        }
        each = _one_each(sampling_params, len(batch))
        return self._answer(
            [_draft(params, options, "messages", messages=item) for item, params in zip(batch, each, strict=True)]
        )

    def close(self) -> None:
        """Stops the engine. Calls that are under way fail."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, drafts: list[Draft]) -> list[RequestOutput]:
        if not self._finalizer.alive:
            raise Unavailable("This LLM has been closed.")
        future = asyncio.run_coroutine_threadsafe(_answer_all(self._service, drafts), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, this aborts the work


async def _answer_all(service: Service, drafts: list[Draft]) -> list[RequestOutput]:
    slots = asyncio.Semaphore(2 * service.settings.max_num_seqs)  # keeps the engine fed and its queue short

    async def answer(draft: Draft) -> RequestOutput:
        async with slots:
            job = service.start(Caller(id=new_id()), [draft])
            try:
                await job.result()
            finally:
                job.abort(Cause.ASKED)
        return request_output(job, service.model.vocabulary)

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


def _one_each(params: Params, count: int) -> Sequence[SamplingParams]:
    if params is None or isinstance(params, SamplingParams):
        return [params or SamplingParams()] * count
    if not isinstance(params, Sequence) or len(params) != count or {*map(type, params)} - {SamplingParams}:
        raise Refusal("sampling_params", f"should be one SamplingParams, or one for each of the {count} prompts")
    return params


def _prompt_draft(prompt: object, params: SamplingParams) -> Draft:
    parts = {"prompt": prompt} if isinstance(prompt, str) else prompt
    if not isinstance(parts, Mapping):
        raise Refusal("prompts", f"should hold text or dicts such as {{'prompt_token_ids': ids}}, not {brief(prompt)}")
    for key, value in parts.items():
        if key not in ("prompt", "prompt_token_ids", "cache_salt") and value is not None:
            raise Refusal(str(key), "is not supported in a prompt")
    name = "prompt" if parts.get("prompt_token_ids") is None else "prompt_token_ids"
    return _draft(params, {"cache_salt": parts.get("cache_salt")}, name, prompt=parts.get(name))


def _draft(params: SamplingParams, options: Json, prompt_name: str, **prompt: object) -> Draft:
    fields = {name: getattr(params, name) for name in params.model_fields_set} | options
    constraint = fields.pop("structured_outputs", None)
    return Draft(
        prompt=prompt.get("prompt"),
        messages=prompt.get("messages"),
        fields=fields,
        constraints={} if constraint is None else {"structured_outputs": constraint},
        spelling={"prompt": prompt_name},
    )
