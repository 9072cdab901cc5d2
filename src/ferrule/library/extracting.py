"""Runs an extraction task on the engine in this process."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal, Unavailable, brief
from ferrule.core.params import LoRARequest, SamplingParams, given_fields, with_fields
from ferrule.library.prompts import configured
from ferrule.library.runtime import Runtime
from ferrule.tasks.extraction import Failure, Task, default_max_tokens


class Extractor:
    def __init__(
        self, runtime: Runtime, task: Task, params: SamplingParams | None = None, adapter: LoRARequest | None = None
    ) -> None:
        if not isinstance(params, SamplingParams | None):
            raise Refusal("sampling_params", f"should be a SamplingParams, but is {brief(params)}")
        if params and (params.structured_outputs or params.n > 1 or params.on_length == "close"):
            raise Refusal("sampling_params", 'cannot have structured_outputs, n above 1 or on_length "close" here')
        self._runtime, self._task = runtime, task
        given = configured(RequestInput(spelling={"guided_json": "schema", "prompt": "text"}), params, adapter)
        defaults: dict[str, Any] = {
            "temperature": 0,
            "max_tokens": default_max_tokens(runtime.service.model.runner.context_length),
        }
        # So that an answer which does not fit is a failure, and never an instance with made-up values.
        fields = defaults | {name: value for name, value in given_fields(given.params).items() if value is not None}
        self._template = replace(
            given,
            params=with_fields(SamplingParams(**fields), on_length="error"),
            constraints=ConstraintFields(guided_json=task.schema),
        )

    async def vet(self) -> None:
        """What is wrong for every text is raised, once."""
        await self._runtime.service.gate.vet(self._template)

    async def extract(self, text: object) -> Any:
        if not isinstance(text, str) or not text.strip():
            return Failure(reason="the text is empty" if isinstance(text, str) else f"it is not text: {brief(text)}")
        try:
            (answer,) = (await self._runtime.finish([self._input(text)])).answers
        except Unavailable:
            raise
        except FerruleError as error:
            return Failure(reason=str(error))
        return self._task.parse(answer.parts.content)

    def prompt(self, text: str) -> str:
        request_input = self._input(text)
        return self._runtime.service.gate.read_prompt(request_input).chat or str(request_input.prompt)

    def _input(self, text: str) -> RequestInput:
        if self._runtime.service.model.chat_template:
            return replace(self._template, messages=self._task.messages(text))
        return replace(self._template, prompt=f"{self._task.system}\n\nText: {text}\nJSON: ", quotable=text)
