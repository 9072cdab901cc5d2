"""The tuned model of `ferrule serve --tuned`: a pipeline over the service's model, under a name of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, StartupError
from ferrule.core.params import given_fields, with_fields
from ferrule.core.types import Json
from ferrule.extraction.folder import Tuned
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.pipeline import Pipeline
from ferrule.extraction.taught_decisions import TaughtLabels
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Job
from ferrule.serving.service import Service


class TunedModel:
    """All of it is loaded at the start, so that tuning again into its folder changes nothing here."""

    def __init__(self, service: Service, tuned: Tuned, name: str | None, encoder: str) -> None:
        self.name, self.task = name or tuned.folder.resolve().name, tuned.task()
        if self.name == service.settings.name or self.name in service.gate.adapters.named:
            raise StartupError(f"Two models would be named {self.name}; give the tuned one a --served-model-name.")
        try:
            self.adapter = service.gate.adapters.find(tuned.adapter)
        except Refusal as refusal:
            raise StartupError(f"The adapter in {tuned.folder} {refusal.reason}") from None
        manifest, self._service = tuned.manifest, service
        self.encoders, self.fitted = Encoders(encoder, service.settings, service), manifest.fitted
        asyncio.run(tuned.check(service, self.encoders))
        self.card: Json = {
            "id": self.name,
            "root": str(tuned.folder),
            "parent": service.settings.name,
            "schema": manifest.record_schema,
            "tuned": {"digest": tuned.digest, "calibrated": bool(self.fitted.calibration), "locale": manifest.locale},
        }
        service.tuned_name = self.name

    def pipeline(self, job: CompoundJob) -> Pipeline:
        backend = LocalBackend(Steps(self._service, job), job.inputs[0].params, self.adapter)
        return Pipeline(self.task, backend, self.encoders, self.fitted, has_details=True)

    def labels(self, job: CompoundJob) -> TaughtLabels:
        return TaughtLabels(self.pipeline(job))

    def close(self) -> None:
        self.encoders.close()


@dataclass
class Steps:
    """Runs the pipeline's questions within a job, with its caller's priority and cache salt."""

    service: Service
    job: CompoundJob

    async def finish(self, inputs: Sequence[RequestInput]) -> Job:
        given = given_fields(self.job.inputs[0].options)
        return await self.job.step([replace(each, options=with_fields(each.options, **given)) for each in inputs])
