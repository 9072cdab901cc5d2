"""A model, its gate, its engine and its observers: what every door opens onto."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace

from ferrule.admission.gate import Gate
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable, install_hint
from ferrule.core.settings import Settings
from ferrule.engine.loop import Engine
from ferrule.runners.drafts import load_draft_runner
from ferrule.runners.loading import load_model
from ferrule.serving.compound_job import CompoundJob, Work
from ferrule.serving.job import Caller, Cause, Job, Observer, Preparation, in_background
from ferrule.serving.observe.metrics import Metrics
from ferrule.serving.observe.request_log import RequestLog

MAX_SEQUENCES_PER_REQUEST = 2048


class Service:
    """But for `close`, its methods belong on the event loop."""

    def __init__(self, settings: Settings) -> None:
        tracing = _tracing(settings)
        self.model = load_model(settings)
        self.settings = settings = replace(settings, **self.model.limits)
        draft_runner = load_draft_runner(settings, self.model)
        self.gate = Gate(self.model, self.model.runner.context_length, settings, self.model.runner.abilities)
        self.log = RequestLog(settings, self.model.vocabulary)
        self.engine = Engine(self.model.runner, self.model.vocabulary, settings, draft_runner)
        if self.model.ranks:
            self.model.ranks.lost.add_done_callback(lambda lost: self.engine.fail(Unavailable(lost.result())))
        self.metrics = Metrics(settings, self.engine, self.gate, lambda: self.log.dropped)
        self.jobs: dict[Job, int] = {}  # with the number of sequences in each
        self.started = time.time()
        self.draining = False
        self.tuned_name: str | None = None  # of a tuned model that a server runs on top of this one
        self._observers: list[Observer] = [self.log, self.metrics, *tracing]

    @property
    def healthy(self) -> bool:
        return not self.draining and not self.engine.stopped.done()

    def start(
        self,
        caller: Caller,
        inputs: Sequence[RequestInput],
        error: FerruleError | None = None,
        prepare: Preparation | None = None,
        work: Work | None = None,
    ) -> Job:
        """The inputs are admitted together or refused together. With an `error`, the job only reports that."""
        sequences = sum(request_input.params.n for request_input in inputs)
        error = error or self._objection(sequences)
        shared = (self.gate, self.engine, self._observers, caller, inputs, error)
        job = CompoundJob(*shared, work, self.metrics) if work else Job(*shared, prepare)
        self.jobs[job] = 0 if error else sequences
        job.task.add_done_callback(lambda _: self.jobs.pop(job))
        if self.settings.request_timeout:
            timer = asyncio.get_running_loop().call_later(self.settings.request_timeout, job.abort, Cause.TIMEOUT)
            job.task.add_done_callback(lambda _: timer.cancel())
        return job

    def jobs_of(self, owner: str) -> list[Job]:
        return [job for job in self.jobs if job.caller.owner == owner]

    def abort(self, request_id: str, owner: str) -> None:
        """Ids need not be unique, and each of the owner's requests that has this one is aborted."""
        for job in self.jobs_of(owner):
            if request_id in (job.id, job.caller.given_id):
                job.abort(Cause.ASKED)
            for index, request_input in enumerate(job.inputs):
                if request_input.id == request_id:
                    job.abort(Cause.ASKED, index)

    def abort_all(self, cause: Cause) -> None:
        for job in self.jobs:
            job.abort(cause)

    def close(self) -> None:
        self.engine.close()
        if self.model.ranks:
            self.model.ranks.close()
        self.gate.close()
        for observer in self._observers:
            observer.close()

    def _objection(self, sequences: int) -> FerruleError | None:
        if self.draining:
            return Unavailable("The server is shutting down.")
        if sequences > MAX_SEQUENCES_PER_REQUEST:
            return Refusal("n", f"times the number of prompts is {sequences}; the limit is {MAX_SEQUENCES_PER_REQUEST}")
        limit = None if in_background.get() else self.settings.max_queued_requests
        live = sum(count for job, count in self.jobs.items() if not job.is_background)
        if limit is not None and live and live + sequences > self.settings.max_num_seqs + limit:
            return Unavailable(f"The queue is full, since --max-queued-requests is {limit}.")
        return None


def new_id() -> str:
    return uuid.uuid4().hex


def _tracing(settings: Settings) -> list[Observer]:
    if not settings.otlp_traces_endpoint:
        return []
    try:
        from ferrule.serving.observe.tracing import Tracing

        return [Tracing(settings.otlp_traces_endpoint, settings.name)]
    except ImportError:
        raise StartupError(f"--otlp-traces-endpoint needs OpenTelemetry; {install_hint('otel')}") from None
