"""Runs the one pipeline for requests that bring their own schema and examples."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from weakref import WeakValueDictionary

from ferrule.admission.request_input import RequestInput
from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal, StartupError
from ferrule.core.types import Json
from ferrule.extraction.calibration import LEAST_EXAMPLES
from ferrule.extraction.examples import Examples, read_examples
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.on_pages import placed
from ferrule.extraction.outcome import Evidence, Outcome
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit
from ferrule.extraction.training.prompting import plain_generator
from ferrule.readers.documents.content import Content
from ferrule.server.extraction.body import LONGEST_TEXT, TEXT_TOO_LONG, ExtractBody
from ferrule.server.extraction.bridge import BridgedBackend, check_in_child
from ferrule.server.extraction.lessons import Lesson, Lessons
from ferrule.server.extraction.side_loop import SideLoop
from ferrule.server.extraction.uploads import Uploads
from ferrule.server.tuned_model import Steps, TunedModel
from ferrule.server.wire import to_json
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.service import Service

_TEXTS_AT_ONCE = 16
_REQUESTS_AT_ONCE = 64
_FITTINGS_AT_ONCE = 3  # each may take a few hundred MB; one key gets all but one of them
_MOST_FIELDS, _MOST_LABELS = 64, 1000  # for the encoder, whose fitting grows with the cube of the labels
_NO_EVIDENCE = Evidence(confidence=0.0, calibrated=False, fields={})


@dataclass
class Handover:
    """What a caller within this process gives and gets beside the JSON."""

    documents: Sequence[Content] = ()  # in place of the texts, which are theirs
    pipeline: Pipeline | None = None  # the one that answered


class ExtractionRequests:
    """Make it and use it on the server's event loop."""

    def __init__(self, service: Service, tuned: TunedModel | None, encoder: str) -> None:
        self.threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "ferrule-extract")
        self._fitting_threads = ThreadPoolExecutor(_FITTINGS_AT_ONCE, "ferrule-fit")
        self._service, self._encoders = (
            service,
            tuned.encoders if tuned else Encoders(encoder, service.settings),
        )
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()  # by owner
        self.uploads = Uploads(service.settings.show_pages)
        # Apart, so that bare schemas, which are quick to learn, do not push out examples.
        self._taught, self._untaught = Lessons(), Lessons()

    async def extract(
        self,
        job: CompoundJob,
        body: ExtractBody,
        files: Sequence[tuple[str, bytes]],
        tuned: TunedModel | None,
        handover: Handover | None,
    ) -> tuple[list[Json], list[str]]:
        """The records, and the warnings."""
        service, adapter = self._service, tuned.adapter if tuned else None
        # So that a wrong option refuses the request, and not each of its texts.
        if not tuned or tuned.fitted.generator:
            await service.gate.admit(RequestInput(prompt=".", params=body.params, options=body.options))
        local = LocalBackend(Steps(service, job), body.params, adapter, body.thinking)
        schema = tuned.task.schema if tuned else body.schema or {}
        locale = body.locale or (tuned.task.locale if tuned else None)
        with SideLoop() as side:
            backend = BridgedBackend(local, side)
            is_quick = tuned and '"pattern' not in json.dumps(schema)  # the operator's own, which no text can make slow
            check = None if is_quick else check_in_child(service, side)
            task = cache(lambda: Task(schema, body.instructions, body.show_schema, locale, check))
            lesson = Lesson(tuned.fitted) if tuned else await self._lesson(body, job.caller.owner, task, backend, side)

            def pipeline() -> Pipeline:
                own = task().with_written_dates() if tuned and not tuned.task.quotes_dates else task()
                handed.pipeline = Pipeline(own, backend, self._encoders, lesson.fitted, has_details=True)
                return handed.pipeline

            handed = handover or Handover()
            given = handed.documents or body.texts or await self.uploads.read_all(files, job.caller.owner)
            records, notices = await side.run(self.threads, lambda: _records(pipeline(), given))
        for record, (name, _) in zip(records, files, strict=False):
            record["name"] = name
        return records, [*lesson.warnings, *notices]

    async def _lesson(
        self, body: ExtractBody, owner: str, task: Callable[[], Task], backend: Backend, side: SideLoop
    ) -> Lesson:
        adapter = self._service.gate.adapters.find(body.options.lora_path)
        given: list[object] = [owner, body.schema, body.examples, body.instructions, body.show_schema, body.locale]
        given += [body.thinking, body.params.max_tokens, body.options.cache_salt, adapter and adapter.digest.hex()]
        key, size = await asyncio.to_thread(_digest_and_size, given)
        work = partial(self._learn, body, task, backend)

        async def learn() -> Lesson:
            if not self._encoders or len(body.examples) < LEAST_EXAMPLES:
                return await side.run(self.threads, work)
            async with self._turns.setdefault(owner, asyncio.Semaphore(_FITTINGS_AT_ONCE - 1)):
                return await side.run(self._fitting_threads, work)

        return await (self._taught if body.examples else self._untaught).get(key, size, learn)

    async def _learn(self, body: ExtractBody, make_task: Callable[[], Task], backend: Backend) -> Lesson:
        await backend.vet(body.schema or {})  # first, since only this is under a deadline
        task = make_task()
        examples = _examples(body, task)
        warnings = mistakes_in_words(task.schema) + examples.notices
        if body.options.lora_path and not body.examples:  # the adapter has been taught
            return Lesson(Fitted(components=(plain_generator(task),)), warnings)
        fields, encoders = task.record.fields.values(), self._encoders
        if encoders and (len(fields) > _MOST_FIELDS or sum(len(field.choices) for field in fields) > _MOST_LABELS):
            encoders = Encoders(None)
            warnings.append(f"The encoder is not used for more than {_MOST_FIELDS} fields or {_MOST_LABELS} labels.")
        return Lesson((await fit(task, examples.labelled, backend, encoders, warnings.append)).fitted, warnings)


def _digest_and_size(content: object) -> tuple[bytes, int]:
    raw = to_json(content)
    return hashlib.sha256(raw).digest(), len(raw)


def _examples(body: ExtractBody, task: Task) -> Examples:
    try:
        return read_examples(body.examples, task.record) if body.examples else Examples("examples")
    except StartupError as error:
        raise Refusal("examples", str(error).removeprefix("examples ")) from None


async def _records(pipeline: Pipeline, texts: Sequence[str | Content | Refusal]) -> tuple[list[Json], list[str]]:
    """With the warnings."""

    async def extract(text: str | Content | Refusal) -> Outcome:
        if isinstance(text, Refusal):
            return Outcome(error=str(text))
        if isinstance(text, Content):
            return placed(await pipeline.extract(text), text)
        if len(text) > LONGEST_TEXT:
            return Outcome(error=TEXT_TOO_LONG)
        return await pipeline.extract(text)

    outcomes = await map_in_order(texts, extract, _TEXTS_AT_ONCE)
    rows = [{"index": index} | _row(found) for index, found in enumerate(outcomes)]
    if not (check := pipeline.fitted.check):
        return rows, []
    reviews, cause = check.reviews(outcomes, texts)
    return [row | {"review": review} for row, review in zip(rows, reviews, strict=True)], [cause] if cause else []


def _row(found: Outcome) -> Json:
    row: Json = {"status": "error", "error": found.error} if found.error else {"status": "ok", "data": found.data}
    return (
        row
        | ({"warnings": list(found.warnings)} if found.warnings else {})
        | (found.evidence or _NO_EVIDENCE).as_json()
        | ({} if found.text is None else {"text": found.text})
    )
