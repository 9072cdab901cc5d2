"""POST /v1/extract: texts in, and their records out."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.requests import Request

from ferrule.admission.constraint_fields import ConstraintFields
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError, Refusal
from ferrule.core.types import Json
from ferrule.server.dialects.openai.dialect import OPENAI, usage
from ferrule.server.extraction.body import MAX_FILES, ExtractBody
from ferrule.server.forms import is_form, parse_form
from ferrule.server.tunable_exchange import TunableExchange
from ferrule.server.wire import check_shared, read_bytes, to_json
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Caller, Job

if TYPE_CHECKING:
    from ferrule.server.extraction.requests import ExtractionRequests

_TEXTS = ("model", "instructions", "locale", "request_id", "cache_salt", "lora_path")  # never JSON, in a form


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


class Extract(TunableExchange[ExtractBody]):
    dialect = OPENAI
    body_type = ExtractBody
    id_prefix = "extract-"

    _files: Sequence[tuple[str, bytes]] = ()

    async def read_body(self, request: Request) -> Json:
        """A form's files stay out of it, and so out of the log."""
        self._app, self._handover = request.app, getattr(request.state, "handover", None)
        if is_form(request):
            content, self._files = await parse_form(request, await read_bytes(request), _TEXTS, MAX_FILES + 2)
        else:
            content = await super().read_body(request)
        tuned, model = request.app.state.tuned, content.get("model")
        if tuned and (model == tuned.name or (not model and content.get("schema") is None)):
            self._tuned = tuned
        return content

    def inputs(self, body: ExtractBody) -> list[RequestInput]:
        """One for each text, so that the queue and the log count them."""
        if body.stream:
            raise Refusal("stream", "is not supported here; send fewer texts at a time")
        if bool(body.texts) == bool(self._files):
            raise Refusal("texts", "cannot be sent with files" if self._files else "is required, or uploads as file")
        if len(self._files) > MAX_FILES:
            raise Refusal("file", f"may be given {MAX_FILES} times; send fewer at a time")
        body.check_sizes()
        if self._tuned:
            body.check_fits(self._tuned.task.schema)
        elif body.schema is None:
            raise Refusal("schema", "is required")
        schema = self._tuned.task.schema if self._tuned else body.schema
        texts = body.texts or [name for name, _ in self._files]
        check_shared(schema, len(texts))
        constraints = ConstraintFields(guided_json=schema)
        return [
            RequestInput(prompt=text, params=body.params, options=body.options, constraints=constraints)
            for text in texts
        ]

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._extract)

    def renders_slowly(self) -> bool:
        return True

    def whole(self) -> object:
        head = {"id": self.job.id, "object": "extraction", "created": int(self.job.created), "model": self.model_name}
        return head | {"records": self._records, "warnings": self._warnings, "usage": usage(self.job)}

    def events(self) -> AsyncIterator[Json]:
        raise NotImplementedError  # `inputs` refuses a stream

    async def _extract(self, job: CompoundJob) -> str:
        requests = await requests_of(self._app)
        self._records, self._warnings = await requests.extract(job, self.body, self._files, self._tuned, self._handover)
        return (await asyncio.to_thread(to_json, self._records)).decode()
