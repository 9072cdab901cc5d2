"""A request whose one answer is put together from any number of the model's, even none."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from ferrule.admission.gate import Admitted, Gate
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError
from ferrule.core.output import Finish, Output
from ferrule.engine.loop import Engine
from ferrule.model.parser import Parts
from ferrule.serving.answer import Answer
from ferrule.serving.job import Caller, Cause, Job, Observer, Preparation

Work = Callable[["CompoundJob"], Awaitable[str]]


class _TokenRelay(Observer):
    def __init__(self, metrics: Observer) -> None:
        self._metrics = metrics

    def advanced(self, job: Job, before: Answer, output: Output) -> None:
        self._metrics.advanced(job, before, output)


class CompoundJob(Job):
    """Observers, aborts and a drain see one job. Its input only describes it; `work` starts the real ones."""

    def __init__(
        self,
        gate: Gate,
        engine: Engine,
        observers: Sequence[Observer],
        caller: Caller,
        inputs: Sequence[RequestInput],
        error: FerruleError | None,
        work: Work,
        metrics: Observer,
    ) -> None:
        super().__init__(gate, engine, observers, caller, inputs, error)
        self._work, self._relay = work, _TokenRelay(metrics)
        self._steps: set[Job] = set()  # under way; one that has ended holds a grammar, so only its answers are kept
        self._written: list[Answer] = []
        self._prompt_tokens = self._cached_tokens = 0
        self._working: asyncio.Future[str] | None = None

    @property
    def prompt_lengths(self) -> list[int]:
        return [self.prompt_tokens] if self.prompt_tokens or not self.error else []

    @property
    def prompt_tokens(self) -> int:
        return self._prompt_tokens

    @property
    def cached_tokens(self) -> int:
        return self._cached_tokens

    async def admitted(self) -> None:
        """Any step may be refused, and there is nothing to stream before the last."""
        await self.result()

    async def step(self, inputs: Sequence[RequestInput]) -> Job:
        caller = Caller(id=self.id, owner=self.caller.owner)
        self._steps.add(step := Job(self._gate, self._engine, [self._relay], caller, inputs))
        step.task.add_done_callback(lambda _: self._count(step))
        await step.result()
        return step

    def abort(self, cause: Cause, only: int | None = None) -> None:
        super().abort(cause, only)
        if self._working:
            self._working.cancel()

    async def _admit(self, prepare: Preparation | None) -> list[Admitted]:
        if self.error:
            raise self.error
        return []

    async def _follow(self) -> None:
        self._working = working = asyncio.ensure_future(self._work(self))
        if self.abort_cause:
            working.cancel()
        await asyncio.wait([working])
        while self._steps:
            for step in self._steps:
                step.abort(self.abort_cause or Cause.ASKED)
            await asyncio.wait([step.task for step in self._steps])
        self.answers.append(answer := self._all_written())
        ending = replace(answer, tokens=[])
        if working.cancelled():
            self._add(replace(ending, finish=Finish("abort")))
        else:
            text = working.result()
            self._add(replace(ending, text=text, parts=Parts(content=text), finish=Finish("stop")))

    def _count(self, step: Job) -> None:
        self._steps.remove(step)
        self._written += step.answers
        self._prompt_tokens += step.prompt_tokens
        self._cached_tokens += step.cached_tokens

    def _all_written(self) -> Answer:
        answers = self._written
        return Answer(
            index=0,
            prompt_index=0,
            tokens=[token for answer in answers for token in answer.tokens],
            cached_tokens=self.cached_tokens,
            started=min((answer.started for answer in answers if answer.started), default=None),
            first_token=min((answer.first_token for answer in answers if answer.first_token), default=None),
            last_token=max((answer.last_token for answer in answers if answer.last_token), default=None),
        )
