"""What the routes for decisions share. Each only renames."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import ClassVar, TypeVar

from starlette.requests import Request

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal, in_callers_words
from ferrule.core.types import Json
from ferrule.server.tunable_exchange import TunableBody, TunableExchange
from ferrule.server.wire import check_shared, to_json
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Caller, Job
from ferrule.tasks.decisions.decider import decider_of
from ferrule.tasks.decisions.questions import Decision, Question
from ferrule.tasks.decisions.state import State

D = TypeVar("D", bound=TunableBody)


class Deciding(TunableExchange[D]):
    cut_answers = "none"
    state_field: ClassVar[str]
    decisions: list[Decision]

    @abstractmethod
    def read(self, body: D) -> tuple[State, Sequence[tuple[str | None, Question]]]: ...

    async def read_content(self, request: Request) -> Json:
        return await super().read_body(request)

    async def read_body(self, request: Request) -> Json:
        content, tuned = await self.read_content(request), request.app.state.tuned
        if tuned and self.dialect.plain_name(content.get("model"), self.service) in (None, "", tuned.name):
            self._tuned = tuned
        return content

    def inputs(self, body: D) -> list[RequestInput]:
        """The state, and then each further question, so that the queue counts them."""
        if body.stream:
            raise Refusal("stream", "is not supported on this route")
        self._state, self.questions = self.read(body)
        check_shared(self._state.text, len(self.questions))
        spelling = dict.fromkeys(["prompt", "messages", "text", "multi_modal_data"], self.state_field)
        self._template = RequestInput(options=body.options, owner=self.owner, spelling=body.sent.spelling | spelling)
        texts = [self._state.text, *(question.instructions for _, question in self.questions[1:])]
        return [replace(self._template, prompt=text) for text in texts]

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._decide)

    def events(self) -> AsyncIterator[Json]:
        raise AssertionError("a stream has been refused")

    def renders_slowly(self) -> bool:
        return len(self.questions) > 20

    async def _decide(self, job: CompoundJob) -> str:
        with in_callers_words(self._template.spelling):
            taught = self._tuned.labels(job) if self._tuned else None
            self.decisions = await decider_of(self.service).decide_named(
                self._state, self.questions, self._template, job.step, taught
            )
        return to_json([decision.choice for decision in self.decisions]).decode()
