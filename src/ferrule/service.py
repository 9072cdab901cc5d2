"""A model, its gate and its engine: what every door opens onto."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence

from ferrule.admission.draft import Draft
from ferrule.admission.gate import Gate
from ferrule.config import Settings
from ferrule.engine.loop import Engine
from ferrule.job import Job
from ferrule.model import load_model


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.model = load_model(settings)
        self.gate = Gate(self.model, self.model.runner.context_length, settings)
        self.engine = Engine(self.model.runner, self.model.vocabulary, settings)
        self.jobs: set[Job] = set()
        self.started = time.time()

    def start(self, drafts: Sequence[Draft], request_id: str | None = None, stream: bool = False) -> Job:
        """Call this on the event loop. The drafts are admitted together or refused together."""
        job = Job(self.gate, self.engine, drafts, request_id or new_id(), stream)
        self.jobs.add(job)
        job.task.add_done_callback(lambda _: self.jobs.discard(job))
        return job

    def close(self) -> None:
        self.engine.close()
        self.gate.compiler.close()


def new_id() -> str:
    return uuid.uuid4().hex
