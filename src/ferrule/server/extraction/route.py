"""POST /v1/extract: texts in, and their records out."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.requests import Request

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal
from ferrule.core.types import Json
from ferrule.server.dialects.openai.dialect import OPENAI, usage
from ferrule.server.exchange import Exchange
from ferrule.server.extraction.body import ExtractBody
from ferrule.server.wire import check_shared, to_json
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Caller, Job

if TYPE_CHECKING:
    from ferrule.server.extraction.requests import ExtractionRequests
    from ferrule.server.tuned_model import TunedModel


async def requests_of(app: Starlette) -> ExtractionRequests:
    """It is made for the first request, so that a server's start does not wait for its imports."""
    if not hasattr(app.state, "extraction_requests"):
        module = await asyncio.to_thread(importlib.import_module, "ferrule.server.extraction.requests")
        if not hasattr(app.state, "extraction_requests"):
            app.state.extraction_requests = module.ExtractionRequests(
                app.state.service, app.state.tuned, app.state.server_settings.encoder
            )
    requests: ExtractionRequests = app.state.extraction_requests
    return requests


class Extract(Exchange[ExtractBody]):
    dialect = OPENAI
    body_type = ExtractBody
    id_prefix = "extract-"
    renders_slowly = True

    _tuned: TunedModel | None = None

    async def read_body(self, request: Request) -> Json:
        content, self._app = await super().read_body(request), request.app
        tuned, model = request.app.state.tuned, content.get("model")
        if tuned and (model == tuned.name or (not model and content.get("schema") is None)):
            self._tuned = tuned
        return content

    @property
    def model_name(self) -> str:
        return self._tuned.name if self._tuned else self.body.options.lora_path or self.service.settings.name

    def adapter_for(self, model: object) -> str | None:
        return None if self._tuned else super().adapter_for(model)

    def inputs(self, body: ExtractBody) -> list[RequestInput]:
        """One for each text, so that the queue and the log count them."""
        if body.stream:
            raise Refusal("stream", "is not supported here; send fewer texts at a time")
        body.check_sizes()
        if self._tuned:
            body.check_fits(self._tuned.task.schema)
        elif body.schema is None:
            raise Refusal("schema", "is required")
        schema = self._tuned.task.schema if self._tuned else body.schema
        check_shared(schema, len(body.texts))
        constraints = ConstraintFields(guided_json=schema)
        return [
            RequestInput(prompt=text, params=body.params, options=body.options, constraints=constraints)
            for text in body.texts
        ]

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._extract)

    def whole(self) -> object:
        head = {"id": self.job.id, "object": "extraction", "created": int(self.job.created), "model": self.model_name}
        return head | {"records": self._records, "warnings": self._warnings, "usage": usage(self.job)}

    def events(self) -> AsyncIterator[Json]:
        raise NotImplementedError  # `inputs` refuses a stream

    async def _extract(self, job: CompoundJob) -> str:
        requests = await requests_of(self._app)
        self._records, self._warnings = await requests.extract(job, self.body, self._tuned)
        return (await asyncio.to_thread(to_json, self._records)).decode()
