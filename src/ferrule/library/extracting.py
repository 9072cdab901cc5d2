"""From the arguments of `LLM.extract` to a pipeline, and from texts to what it returns."""

from __future__ import annotations

import asyncio
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypedDict, TypeVar

from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.errors import Refusal
from ferrule.core.params import LoRARequest, SamplingParams
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.extraction.evaluation.precision.sampling import split
from ferrule.extraction.examples import Example, GivenExamples, read_examples
from ferrule.extraction.folder import Tuned
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.on_pages import taking_documents
from ferrule.extraction.outcome import Evidence, Failure, Outcome
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.taught_decisions import TaughtLabels
from ferrule.extraction.training.fitting import fit
from ferrule.extraction.training.prompting import plain_generator, untaught
from ferrule.library.runtime import Runtime
from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.documents.kinds import kind_of
from ferrule.readers.documents.pool import DocumentReaders
from ferrule.readers.options import ReadOptions

V = TypeVar("V")

Text = str | os.PathLike[str]  # a path is a document's
Texts = Text | Iterable[Text]


class ExtractOptions(TypedDict, total=False):
    instructions: str | None
    show_schema: Literal["fields", "json", "none"]
    locale: str | None
    thinking: bool | None
    examples: GivenExamples | None
    sampling_params: SamplingParams | None
    lora_request: LoRARequest | None
    use_tqdm: bool


@dataclass(frozen=True, kw_only=True)
class Extraction(Evidence, Generic[V]):
    """A record with its evidence, as `extract` gives it with `details=True`."""

    value: V
    text: str = ""  # that the spans count in
    review: bool | None = None  # whether a stated precision leaves it to a person


def warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=2)


def listed_texts(texts: Texts) -> list[Any]:
    if hasattr(texts, "columns"):  # whose names would pass for texts
        raise Refusal("texts", 'is a table; give its column of texts, such as frame["text"], or use an Extractor')
    return [texts] if isinstance(texts, str | os.PathLike | Mapping) else list(texts)


async def results_of(runtime: Runtime, pipeline: Pipeline, texts: Texts, details: bool, use_tqdm: bool) -> list[Any]:
    """Await it on the runtime's loop."""
    given = listed_texts(texts)
    records, reviews = await reviewed_outcomes(runtime, pipeline, given, details, use_tqdm)
    for index, record in enumerate(records):
        for warning in record.warnings:
            warn(f"In text {index}, {warning}")
    marks: Sequence[bool | None] = reviews or [None for _ in given]
    return [
        _with_evidence(record, text, review) if details else _accepted(record, review)
        for record, text, review in zip(records, given, marks, strict=True)
    ]


async def reviewed_outcomes(
    runtime: Runtime, pipeline: Pipeline, texts: list[Any], details: bool, use_tqdm: bool
) -> tuple[list[Outcome], list[bool] | None]:
    """With whether each needs review, if there is a bound."""
    check = pipeline.fitted.check
    given = [DocumentFile.at(each) if isinstance(each, os.PathLike) else each for each in texts]
    if name := next((each for each in given if isinstance(each, str) and _names_a_document(each)), None):
        raise Refusal("texts", f"has the name of a file, which would be taken for a text; give Path({name!r})")
    documents = sum(isinstance(each, DocumentFile) for each in given)
    settings = runtime.service.settings
    with DocumentReaders(documents, settings.threads, shown_pages=settings.show_pages) as readers:
        extract = taking_documents(replace(pipeline, has_details=details or check is not None).extract, readers)
        records = await runtime.each(given, extract, use_tqdm)
    if check is None:
        return records, None
    reviews, cause = check.reviews(records, given)
    if cause:
        warn(cause)
    return records, reviews


def _names_a_document(text: str) -> bool:
    return "." in text[-6:] and kind_of(text) is not None and os.path.isfile(text)


def _with_evidence(record: Outcome, given: object, review: bool | None) -> Extraction[Any] | Failure:
    if isinstance(result := record.result(), Failure):
        return result
    return Extraction(value=result, text=record.text or str(given), review=review, **vars(record.evidence))


def _accepted(record: Outcome, review: bool | None) -> object:
    """Without details there is no mark, so a record that needs review must not pass for an accepted one."""
    if record.error is None and review:
        return Failure(reason="it needs review, for the stated precision", answer=json.dumps(record.data))
    return record.result()


class Pipelines:
    def __init__(self, runtime: Runtime, tuned: Tuned | None, encoder: str | None) -> None:
        self._runtime, self.tuned = runtime, tuned
        self.encoders = Encoders(encoder, runtime.service.settings, runtime.service)
        self._last_fitted: dict[object, Fitted] = {}  # since fitting takes seconds
        self._taught_labels: TaughtLabels | None = None

    async def open(
        self,
        schema: object,
        *,
        instructions: str | None = None,
        show_schema: str = DEFAULT_SCHEMA_VIEW,
        locale: str | None = None,
        thinking: bool | None = None,
        examples: GivenExamples | None = None,
        sampling_params: SamplingParams | None = None,
        lora_request: LoRARequest | None = None,
        precision: float | None = None,
        column: str | None = None,
    ) -> tuple[Pipeline, list[Example]]:
        """With the examples that it was fitted to. Await it on the runtime's loop."""
        tuned = self.tuned
        if tuned and lora_request:
            raise Refusal("lora_request", "cannot replace a tuned model's adapter")
        if tuned and thinking:
            raise Refusal("thinking", "cannot be turned on for a tuned model")
        if tuned and examples is not None:
            raise Refusal("examples", "cannot be shown to a tuned model; tune it on them instead")
        task = self._task(schema, instructions, show_schema, locale)
        for warning in mistakes_in_words(task.schema):
            warn(warning)
        backend = LocalBackend(self._runtime, sampling_params, tuned.adapter if tuned else lora_request, thinking)
        if tuned:
            await tuned.check(self._runtime.service, self.encoders)
            return await tuned.pipeline(task, backend, self.encoders), []
        if examples is None and lora_request:  # the caller's own adapter has been taught, and is asked plainly
            await backend.vet(task.schema)
            return Pipeline(task, backend, self.encoders, Fitted(components=(plain_generator(task),))), []
        if examples is None:
            return await (await fit(task, [], backend, self.encoders, warn)).checked(split([], precision)), []
        read = await asyncio.to_thread(
            read_examples, examples, task.record, ReadOptions(columns=[column] if column else [])
        )
        for notice in read.notices:
            warn(notice)
        parts = split([read], precision)
        key = (json.dumps(task.schema), task.system, locale, read.digest, lora_request, thinking, precision)
        if (fitted := self._last_fitted.get(key)) is None:
            fitted = (await (await fit(task, parts.taught, backend, self.encoders, warn)).checked(parts)).fitted
            self._last_fitted = {key: fitted}
        return Pipeline(task, backend, self.encoders, fitted), parts.taught

    async def taught_labels(self) -> TaughtLabels | None:
        if self.tuned and not self._taught_labels:
            self._taught_labels = TaughtLabels((await self.open(None))[0])
        return self._taught_labels

    def prompt(self, text: str, schema: object, instructions: str | None, show_schema: str) -> str:
        task = self._task(schema, instructions, show_schema)
        fitted = (
            self.tuned.manifest.fitted
            if self.tuned
            else Fitted(components=untaught(task, task.record.fields, self.encoders))
        )
        return LocalBackend(self._runtime).prompt(
            (fitted.generator or plain_generator(task)).question(text, task.record)
        )

    def _task(self, schema: object, instructions: str | None, show_schema: str, locale: str | None = None) -> Task:
        return (self.tuned.task if self.tuned else Task)(schema, instructions, show_schema, locale)
