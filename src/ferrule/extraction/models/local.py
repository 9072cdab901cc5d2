"""Answers an extraction task with the engine in this process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import Options, RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import LoRARequest, SamplingParams, given_fields
from ferrule.core.request import Adapter
from ferrule.core.types import Json
from ferrule.extraction.models.backend import PLAIN_SAMPLING, Question, thinking_options
from ferrule.extraction.outcome import Reply
from ferrule.extraction.task import default_max_tokens
from ferrule.serving.job import Job
from ferrule.serving.service import Service
from ferrule.tasks.decisions.decider import decider_of
from ferrule.tasks.decisions.questions import read_questions
from ferrule.tasks.decisions.state import State


class JobRunner(Protocol):
    service: Service

    async def finish(self, inputs: Sequence[RequestInput]) -> Job: ...


class LocalBackend:
    """Its coroutines belong on the service's event loop."""

    is_ferrule = True

    def __init__(
        self,
        jobs: JobRunner,
        params: SamplingParams | None = None,
        adapter: Adapter | LoRARequest | None = None,
        thinking: bool | None = None,
    ) -> None:
        if not isinstance(thinking, bool | None):
            raise Refusal("thinking", f"should be True, False or None, but is {brief(thinking)}")
        if not isinstance(params, SamplingParams | None):
            raise Refusal("sampling_params", f"should be a SamplingParams, but is {brief(params)}")
        if params and (params.structured_outputs or params.n > 1 or params.on_length == "close"):
            raise Refusal("sampling_params", 'cannot have structured_outputs, n above 1 or on_length "close" here')
        self._jobs, self._service, self._adapter = jobs, jobs.service, adapter
        self._options = thinking_options(thinking)
        fields: Json = {"temperature": 0, "max_tokens": default_max_tokens(self.context_length), **PLAIN_SAMPLING}
        fields |= {name: value for name, value in (given_fields(params) if params else {}).items() if value is not None}
        # So that an answer which does not fit is a failure, and never an instance with made-up values.
        fields["on_length"] = "error"
        self._params = SamplingParams(**fields)

    @property
    def context_length(self) -> int:
        return self._service.model.runner.context_length

    async def vet(self, schema: Json) -> None:
        await self._service.gate.vet(self._input(Question(messages=[{"role": "user", "content": ""}], schema=schema)))

    async def answer(self, question: Question) -> Reply:
        job = await self._jobs.finish([self._input(question)])
        (answer,) = job.answers
        return Reply(
            text=answer.parts.content,
            prompt_tokens=job.prompt_tokens,
            completion_tokens=job.completion_tokens,
            token_probs=answer.token_probs(self._service.model.vocabulary.pieces) if question.wants_probs else None,
        )

    async def decide(self, text: str, question: Json) -> list[float]:
        template = RequestInput(lora_request=self._adapter, spelling={"prompt": "text", "messages": "text"})
        asked = list(read_questions({"label": question}).values())
        (decision,) = await decider_of(self._service).decide(State(text), asked, template, self._jobs.finish)
        return list(decision.probabilities.values())

    def prompt(self, question: Question) -> str:
        """Exactly what the model is given."""
        return self._service.gate.read_prompt(self._input(question)).chat or _plain_prompt(question)

    def prompt_tokens(self, question: Question) -> list[int]:
        return self._service.gate.read_prompt(self._input(question)).tokens

    def _input(self, question: Question) -> RequestInput:
        is_chat = bool(self._service.model.chat_template)
        return RequestInput(
            messages=question.with_pictures if is_chat else None,
            prompt=() if is_chat else _plain_prompt(question),
            quotable=None if is_chat else question.text,
            params=self._params,
            options=Options(**self._options | question.options),
            constraints=ConstraintFields(guided_json=question.schema),
            lora_request=self._adapter,
            spelling={"guided_json": "schema", "prompt": "text"} | ({"model": "lora_request"} if self._adapter else {}),
        )


def _plain_prompt(question: Question) -> str:
    """For a model without a chat template."""
    forms = {"system": "{}\n\n", "user": "Text: {}\nJSON: ", "assistant": "{}\n\n"}
    return "".join(forms[message["role"]].format(message["content"]) for message in question.messages)
