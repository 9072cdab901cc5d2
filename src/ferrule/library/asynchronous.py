"""`AsyncLLM`, where each call of the Python API is defined."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from typing import Any, Literal, Self, TypeVar, Unpack, overload

import numpy as np
from pydantic import BaseModel

from ferrule.admission.request_input import Options, PoolingOptions, RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.params import LoRARequest, SamplingParams, with_fields
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL, DEFAULT_SCHEMA_VIEW
from ferrule.core.types import Json
from ferrule.extraction.evaluation.result import Evaluation
from ferrule.extraction.examples import GivenExamples
from ferrule.extraction.folder import read_tuned
from ferrule.extraction.outcome import Failure
from ferrule.library.call_options import Priorities, Tokenization, TraceHeaders, read_trace_headers, with_call_options
from ferrule.library.evaluating import evaluate
from ferrule.library.extracting import Extraction, ExtractOptions, Pipelines, Texts, results_of
from ferrule.library.outputs import (
    CompletionOutput,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    pooling_outputs,
    request_output,
)
from ferrule.library.prompts import (
    Adapters,
    Conversation,
    Params,
    Prompt,
    as_batch,
    chat_inputs,
    configured,
    prompt_input,
    prompt_inputs,
    stream_input,
)
from ferrule.library.runtime import Runtime, progress
from ferrule.serving.job import Job
from ferrule.tasks.classification import Classification, classification, labelling_question, state_of
from ferrule.tasks.decisions.decider import decider_of
from ferrule.tasks.decisions.questions import Decision, read_questions
from ferrule.tasks.decisions.state import read_state
from ferrule.tasks.scoring import Pairs

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_POOLED_PER_JOB = 32  # a job of its own would take a short text longer than the model does


class AsyncLLM:
    """A loaded model, for asyncio. `settings` are the flags of `ferrule serve`, such as `threads`.

    Calls that overlap share the engine's batches, and cancelling one aborts its work.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        tuned: str | PathLike[str] | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        **settings: Any,
    ) -> None:
        """`tuned` is a folder from `ferrule.tune`, which names its own model. `encoder` embeds for extraction."""
        folder = None if tuned is None else read_tuned(tuned)
        if folder:
            settings = folder.engine_settings(settings | {"model": model}, encoder)
            model = settings.pop("model")
        self._runtime = Runtime(DEFAULT_MODEL if model is None else model, settings)
        self._model = self._runtime.service.model
        self._pipelines = Pipelines(self._runtime, folder, encoder)

    async def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        sampling_params: Params = None,
        *,
        lora_request: Adapters = None,
        use_tqdm: bool = False,
        priority: Priorities = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> list[RequestOutput]:
        """Continues each prompt: text, or one of vLLM's prompt dicts."""
        inputs = with_call_options(prompt_inputs(prompts, sampling_params, lora_request), priority, tokenization_kwargs)
        return await self._generate(inputs, use_tqdm, trace_headers)

    async def chat(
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
        lora_request: Adapters = None,
        use_tqdm: bool = False,
        priority: Priorities = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of several."""
        fields: Json = {
            "tools": tools,
            "tool_choice": tool_choice,
            "parallel_tool_calls": parallel_tool_calls,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": dict(chat_template_kwargs or {}),
        }
        inputs = chat_inputs(messages, sampling_params, lora_request, Options(**fields))
        return await self._generate(with_call_options(inputs, priority, tokenization_kwargs), use_tqdm, trace_headers)

    async def stream(
        self,
        prompt: Prompt | Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        priority: int | None = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> AsyncGenerator[CompletionOutput]:
        """What each step adds to the answer to one prompt or conversation. Leaving the stream aborts the work."""
        inputs = with_call_options([stream_input(prompt, sampling_params, lora_request)], priority, tokenization_kwargs)
        job = await self._runtime.run(self._runtime.start(inputs, True, read_trace_headers(trace_headers)))
        updates = job.updates()
        try:
            while part := await self._runtime.run(self._runtime.next_part(job, updates)):
                yield part
        finally:
            self._runtime.abort(job)

    @overload
    async def extract(
        self,
        texts: Texts,
        schema: type[M],
        *,
        details: Literal[False] = ...,
        **options: Unpack[ExtractOptions],
    ) -> list[M | Failure]: ...

    @overload
    async def extract(
        self, texts: Texts, schema: type[M], *, details: Literal[True], **options: Unpack[ExtractOptions]
    ) -> list[Extraction[M] | Failure]: ...

    @overload
    async def extract(
        self,
        texts: Texts,
        schema: dict[str, Any] | None = ...,
        *,
        details: bool = ...,
        **options: Unpack[ExtractOptions],
    ) -> list[Any]: ...

    async def extract(
        self,
        texts: Texts,
        schema: object = None,
        *,
        instructions: str | None = None,
        show_schema: str = DEFAULT_SCHEMA_VIEW,
        locale: str | None = None,
        thinking: bool | None = None,
        examples: GivenExamples | None = None,
        details: bool = False,
        sampling_params: SamplingParams | None = None,
        lora_request: LoRARequest | None = None,
        use_tqdm: bool = True,
    ) -> list[Any]:
        """An instance of the Pydantic model for each text, in order; a text that gives none gets a `Failure`.

        `examples` is a file, or dicts of `text` and `data`. With `details`, each instance comes in an `Extraction`.
        """
        opening = self._pipelines.open(
            schema,
            instructions=instructions,
            show_schema=show_schema,
            locale=locale,
            thinking=thinking,
            examples=examples,
            sampling_params=sampling_params,
            lora_request=lora_request,
        )
        pipeline, _ = await self._runtime.run(opening)
        return await self._runtime.run(results_of(self._runtime, pipeline, texts, details, use_tqdm))

    async def evaluate(
        self,
        labelled: GivenExamples,
        schema: type[BaseModel] | dict[str, Any] | None = None,
        **options: Unpack[ExtractOptions],
    ) -> Evaluation:
        """How often `extract` with these options is right. `labelled` is a file, or dicts of `text` and `data`."""
        given: dict[str, Any] = {**options}
        use_tqdm = given.pop("use_tqdm", True)
        pipeline, taught = await self._runtime.run(self._pipelines.open(schema, **given))
        return await self._runtime.run(evaluate(self._runtime, pipeline, taught, labelled, use_tqdm))

    def extraction_prompt(
        self,
        text: str,
        schema: type[BaseModel] | dict[str, Any] | None = None,
        *,
        instructions: str | None = None,
        show_schema: Literal["fields", "json", "none"] = DEFAULT_SCHEMA_VIEW,
    ) -> str:
        """Exactly what `extract` gives the model for this text, without examples."""
        return self._pipelines.prompt(text, schema, instructions, show_schema)

    async def classify(
        self,
        texts: str | Iterable[str],
        labels: Sequence[str] | None = None,
        *,
        instructions: str | None = None,
        show_labels: bool = True,
        calibrate: bool | None = None,
        lora_request: LoRARequest | None = None,
        use_tqdm: bool = False,
    ) -> list[Classification]:
        """Each label's probability for each text. `calibrate=False` keeps the model's liking for a label itself.

        A model that is a classifier has its own labels, and takes none.
        """
        pooler = self._model.runner.abilities.pooler
        if pooler and labels is None:
            if instructions or calibrate or lora_request:
                raise Refusal("labels", "is needed for instructions, calibrate and lora_request")
            inputs = _pooling_inputs(as_batch(texts), "classify", PoolingOptions(), None, "model")
            results = await self._pool(inputs, use_tqdm)
            return [classification(pooler.labels, each.outputs.probs) for each in results]
        question = labelling_question(labels, instructions, show_labels)
        states = [state_of("texts", text) for text in as_batch(texts)]
        spelling = {"prompt": "texts", "messages": "texts", "questions": "labels", "model": "labels"}
        template, decider = (
            configured(RequestInput(spelling=spelling), None, lora_request),
            decider_of(self._runtime.service),
        )

        async def decide_each() -> list[Decision]:
            async with progress(len(states) if use_tqdm else 0) as advance:
                return await decider.decide_each(
                    states, question, template, self._runtime.finish, calibrate is not False, advance
                )

        return [
            Classification(label=each.choice, probs=each.probabilities)
            for each in await self._runtime.run(decide_each())
        ]

    async def decide(
        self,
        state: str | Mapping[str, Any] | Sequence[Any],
        questions: Mapping[str, Mapping[str, Any]],
        *,
        images: Sequence[object] = (),
        lora_request: LoRARequest | None = None,
    ) -> dict[str, Decision]:
        """Answers typed questions about a text, JSON or a chat, by name. They have the shape of /v1/systemone."""
        runtime, asked, read = self._runtime, read_questions(questions), read_state("state", state, images)
        template = configured(RequestInput(spelling={"prompt": "state", "messages": "state"}), None, lora_request)

        async def decide() -> list[Decision]:
            taught = await self._pipelines.taught_labels()
            return await decider_of(runtime.service).decide_named(
                read, list(asked.items()), template, runtime.finish, taught
            )

        return dict(zip(asked, await runtime.run(decide()), strict=True))

    async def embed(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        truncate_prompt_tokens: int | None = None,
        dimensions: int | None = None,
        prompt_name: str | None = None,
        use_activation: bool | None = None,
        use_tqdm: bool = False,
        priority: Priorities = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> list[PoolingRequestOutput]:
        """Each result has `outputs.embedding`."""
        pooling = PoolingOptions(dimensions=dimensions, use_activation=use_activation, prompt_name=prompt_name)
        inputs = _pooling_inputs(prompts, "embed", pooling, truncate_prompt_tokens, "model")
        inputs = with_call_options(inputs, priority, tokenization_kwargs)
        return await self._pool(inputs, use_tqdm, trace_headers)

    async def encode(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        pooling_task: Literal["embed", "token_embed", "classify", "token_classify"] | None = None,
        truncate_prompt_tokens: int | None = None,
        use_activation: bool | None = None,
        use_tqdm: bool = False,
        priority: Priorities = None,
        tokenization_kwargs: Tokenization = None,
        trace_headers: TraceHeaders = None,
    ) -> list[PoolingRequestOutput]:
        """Each result has `outputs.data`. The task is by default the model's own."""
        pooling = PoolingOptions(use_activation=use_activation)
        if str(pooling_task) == "generate":
            raise Refusal("pooling_task", "cannot be generate")
        inputs = _pooling_inputs(prompts, pooling_task or "pool", pooling, truncate_prompt_tokens, "pooling_task")
        inputs = with_call_options(inputs, priority, tokenization_kwargs)
        return await self._pool(inputs, use_tqdm, trace_headers)

    async def score(
        self,
        queries: str | Sequence[str],
        documents: str | Sequence[str],
        /,
        *,
        truncate_prompt_tokens: int | None = None,
        use_activation: bool | None = None,
        use_tqdm: bool = False,
    ) -> list[PoolingRequestOutput]:
        """Each document's result has `outputs.score`, against the one query or against its own."""
        template = RequestInput(
            options=Options(truncate_prompt_tokens=truncate_prompt_tokens),
            pooling=PoolingOptions(use_activation=use_activation),
        )
        pairs = Pairs({"queries": queries, "documents": documents}, template, self._model.runner.abilities.pooler)
        results = await self._pool(pairs.inputs, use_tqdm)
        scores = pairs.scores([each.outputs.data for each in results])
        return [
            replace(result, outputs=PoolingOutput(data=np.array([score], np.float32)))
            for result, score in zip(results[-len(scores) :], scores, strict=True)
        ]

    async def stat_mm_cache(self) -> dict[str, int]:
        """How many images were looked up in the cache and found there, and the bytes that it holds."""
        return await self._runtime.run(self._image_cache_counts())

    async def reset_mm_cache(self) -> None:
        """Forgets the cached images, and with them their uuids."""
        await self._runtime.run(self._forget_images())

    def close(self) -> None:
        """Stops the engine. Calls that are under way fail."""
        self._pipelines.encoders.close()
        self._runtime.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    async def _image_cache_counts(self) -> dict[str, int]:
        cache = self._runtime.service.gate.prompts.image_cache
        counts = (cache.queries, cache.hits, cache.cached_bytes) if cache else (0, 0, 0)
        return dict(zip(("queries", "hits", "bytes"), counts, strict=True))

    async def _forget_images(self) -> None:
        if cache := self._runtime.service.gate.prompts.image_cache:
            cache.reset()

    async def _generate(self, inputs: list[RequestInput], use_tqdm: bool, trace: TraceHeaders) -> list[RequestOutput]:
        return await self._answer(inputs, lambda job: [request_output(job, self._model.vocabulary)], use_tqdm, trace, 1)

    async def _pool(
        self, inputs: list[RequestInput], use_tqdm: bool, trace: TraceHeaders = None
    ) -> list[PoolingRequestOutput]:
        return await self._answer(inputs, pooling_outputs, use_tqdm, trace, _POOLED_PER_JOB)

    async def _answer(
        self,
        inputs: list[RequestInput],
        read: Callable[[Job], list[T]],
        use_tqdm: bool,
        trace: TraceHeaders,
        per_job: int,
    ) -> list[T]:
        headers = read_trace_headers(trace)

        async def one(indexes: list[int]) -> list[T]:
            return read(await self._runtime.finish([inputs[index] for index in indexes], headers))

        # The engine is fed a few at a time, so the urgent ones must be fed first.
        highest_first = self._runtime.service.settings.enable_priority_scheduling
        order = sorted(range(len(inputs)), key=lambda index: inputs[index].options.priority, reverse=highest_first)
        jobs = [order[first : first + per_job] for first in range(0, len(order), per_job)]
        answered = await self._runtime.run(self._runtime.each(jobs, one, use_tqdm, per_job, len))
        results = dict(zip(order, chain.from_iterable(answered), strict=True))
        return [results[index] for index in range(len(inputs))]


def _pooling_inputs(
    prompts: Prompt | Sequence[Prompt],
    task: str,
    pooling: PoolingOptions,
    truncate_prompt_tokens: int | None,
    task_name: str,
) -> list[RequestInput]:
    options, spelling = Options(truncate_prompt_tokens=truncate_prompt_tokens), {"task": task_name}

    def pooling_input(prompt: object) -> RequestInput:
        if isinstance(prompt, str):
            return RequestInput(prompt=prompt, task=task, pooling=pooling, options=options, spelling=spelling)
        given = prompt_input(prompt)
        own = with_fields(given.options, truncate_prompt_tokens=truncate_prompt_tokens)
        return replace(given, task=task, pooling=pooling, options=own, spelling={**given.spelling, **spelling})

    return list(map(pooling_input, as_batch(prompts)))
