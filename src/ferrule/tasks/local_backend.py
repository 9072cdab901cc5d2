"""Answers an extraction task with the engine in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import LoRARequest, SamplingParams, given_fields
from ferrule.core.types import Json
from ferrule.serving.job import Job
from ferrule.serving.service import Service
from ferrule.tasks.extraction import Task, default_max_tokens
from ferrule.tasks.pipeline import Reply


class JobRunner(Protocol):
    service: Service

    async def finish(self, inputs: Sequence[RequestInput]) -> Job: ...


class LocalBackend:
    """Its coroutines belong on the service's event loop."""

    def __init__(
        self, jobs: JobRunner, params: SamplingParams | None = None, adapter: LoRARequest | None = None
    ) -> None:
        if not isinstance(params, SamplingParams | None):
            raise Refusal("sampling_params", f"should be a SamplingParams, but is {brief(params)}")
        if params and (params.structured_outputs or params.n > 1 or params.on_length == "close"):
            raise Refusal("sampling_params", 'cannot have structured_outputs, n above 1 or on_length "close" here')
        self._jobs, self._service, self._adapter = jobs, jobs.service, adapter
        fields: Json = {"temperature": 0, "max_tokens": default_max_tokens(self._service.model.runner.context_length)}
        fields |= {name: value for name, value in (given_fields(params) if params else {}).items() if value is not None}
        # So that an answer which does not fit is a failure, and never an instance with made-up values.
        fields["on_length"] = "error"
        self._params = SamplingParams(**fields)

    async def vet(self, task: Task) -> None:
        await self._service.gate.vet(self._input(task, ""))

    async def answer(self, task: Task, text: str) -> Reply:
        job = await self._jobs.finish([self._input(task, text)])
        (answer,) = job.answers
        return Reply(
            text=answer.parts.content, prompt_tokens=job.prompt_tokens, completion_tokens=job.completion_tokens
        )

    def prompt(self, task: Task, text: str) -> str:
        """Exactly what the model is given."""
        return self._service.gate.read_prompt(self._input(task, text)).chat or task.plain_prompt(text)

    def _input(self, task: Task, text: str) -> RequestInput:
        is_chat = bool(self._service.model.chat_template)
        return RequestInput(
            messages=task.messages(text) if is_chat else None,
            prompt=() if is_chat else task.plain_prompt(text),
            quotable=None if is_chat else text,
            params=self._params,
            constraints=ConstraintFields(guided_json=task.schema),
            lora_request=self._adapter,
            spelling={"guided_json": "schema", "prompt": "text"} | ({"model": "lora_request"} if self._adapter else {}),
        )
