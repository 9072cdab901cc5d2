"""From the arguments of `LLM.extract` to a pipeline."""

from __future__ import annotations

import asyncio
import json
import warnings
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypedDict, TypeVar

from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.errors import Refusal
from ferrule.core.params import LoRARequest, SamplingParams
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.library.runtime import Runtime
from ferrule.tasks.encoder import Encoder
from ferrule.tasks.evidence import Evidence
from ferrule.tasks.examples import GivenExamples, read_examples
from ferrule.tasks.extraction import Failure, Task
from ferrule.tasks.local_backend import LocalBackend
from ferrule.tasks.method import Method
from ferrule.tasks.pipeline import Pipeline, Record
from ferrule.tasks.teaching import Teaching, tuned_method, untaught_method
from ferrule.tasks.tuned import Tuned

V = TypeVar("V")


class ExtractOptions(TypedDict, total=False):
    instructions: str | None
    show_schema: Literal["fields", "json", "none"]
    locale: str | None
    thinking: bool | None
    examples: GivenExamples | None
    sampling_params: SamplingParams | None
    lora_request: LoRARequest | None
    use_tqdm: bool


@dataclass(frozen=True, kw_only=True)
class Extraction(Evidence, Generic[V]):
    """A record with its evidence, as `extract` gives it with `details=True`."""

    value: V


def with_evidence(record: Record) -> Extraction[Any] | Failure:
    result = record.result()
    return result if isinstance(result, Failure) else Extraction(value=result, **vars(record.evidence))


def warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=2)


class Pipelines:
    def __init__(self, runtime: Runtime, tuned: Tuned | None, encoder: str | None) -> None:
        self._runtime, self._tuned = runtime, tuned
        self._encoder = Encoder(encoder, runtime.service.settings.threads) if encoder else None
        self._last_taught: tuple[object, Method | None] = None, None  # since fitting takes seconds

    async def open(
        self,
        schema: object,
        *,
        instructions: str | None = None,
        show_schema: str = DEFAULT_SCHEMA_VIEW,
        locale: str | None = None,
        thinking: bool | None = None,
        examples: GivenExamples | None = None,
        sampling_params: SamplingParams | None = None,
        lora_request: LoRARequest | None = None,
        details: bool = False,
    ) -> Pipeline:
        """Await it on the runtime's loop."""
        if self._tuned and lora_request:
            raise Refusal("lora_request", "cannot replace a tuned model's adapter")
        if self._tuned and thinking:
            raise Refusal("thinking", "cannot be turned on for a tuned model")
        task = self._task(schema, instructions, show_schema, locale)
        for warning in mistakes_in_words(task.schema):
            warn(warning)
        backend = LocalBackend(
            self._runtime, sampling_params, self._tuned.adapter if self._tuned else lora_request, thinking
        )
        teaching = Teaching(tuned=self._tuned, encoder=self._encoder, may_tag=True, notify=warn)
        if examples is not None:
            read = await asyncio.to_thread(read_examples, examples, task.record)
            for notice in read.notices:
                warn(notice)
            key = (json.dumps(task.schema), task.system, locale, read.digest, lora_request, thinking)
            if self._last_taught[0] != key:
                self._last_taught = (
                    key,
                    (await replace(teaching, examples=read.labelled).pipeline(task, backend)).method,
                )
            return Pipeline(task, backend, self._last_taught[1], details)
        if lora_request:  # the caller's own adapter has been taught, and is asked plainly
            await backend.vet(task.schema)
            return Pipeline(task, backend, None, details)
        return await teaching.pipeline(task, backend, details)

    def prompt(self, text: str, schema: object, instructions: str | None, show_schema: str) -> str:
        task, backend = self._task(schema, instructions, show_schema), LocalBackend(self._runtime)
        method = tuned_method(self._tuned, self._encoder) if self._tuned else untaught_method(task)
        return backend.prompt(Pipeline(task, backend, method).question(text))

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()

    def _task(self, schema: object, instructions: str | None, show_schema: str, locale: str | None = None) -> Task:
        return (self._tuned.task if self._tuned else Task)(schema, instructions, show_schema, locale)
