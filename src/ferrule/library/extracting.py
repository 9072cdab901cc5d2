"""From the arguments of `LLM.extract` to a pipeline, and from texts to what it returns."""

from __future__ import annotations

import asyncio
import json
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypedDict, TypeVar

from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.errors import Refusal
from ferrule.core.params import LoRARequest, SamplingParams
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.extraction.examples import Example, GivenExamples, read_examples
from ferrule.extraction.folder import Tuned
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.on_pages import taking_documents
from ferrule.extraction.outcome import Evidence, Failure, Outcome
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit
from ferrule.extraction.training.prompting import plain_generator, untaught
from ferrule.library.runtime import Runtime
from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.documents.kinds import kind_of
from ferrule.readers.documents.pool import DocumentReaders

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


def warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=2)


def listed_texts(texts: Texts) -> list[Any]:
    if hasattr(texts, "columns"):  # whose names would pass for texts
        raise Refusal("texts", 'is a table; give its column of texts, such as frame["text"]')
    return [texts] if isinstance(texts, str | os.PathLike | Mapping) else list(texts)


async def results_of(runtime: Runtime, pipeline: Pipeline, texts: Texts, details: bool, use_tqdm: bool) -> list[Any]:
    """Await it on the runtime's loop."""
    given = [DocumentFile.at(each) if isinstance(each, os.PathLike) else each for each in listed_texts(texts)]
    if name := next((each for each in given if isinstance(each, str) and _names_a_document(each)), None):
        raise Refusal("texts", f"has the name of a file, which would be taken for a text; give Path({name!r})")
    documents = sum(isinstance(each, DocumentFile) for each in given)
    with DocumentReaders(documents, runtime.service.settings.threads) as readers:
        extract = taking_documents(replace(pipeline, has_details=details).extract, readers)
        records = await runtime.each(given, extract, use_tqdm)
    for index, record in enumerate(records):
        for warning in record.warnings:
            warn(f"In text {index}, {warning}")
    return [_with_evidence(*pair) if details else pair[0].result() for pair in zip(records, given, strict=True)]


def _names_a_document(text: str) -> bool:
    return "." in text[-6:] and kind_of(text) is not None and os.path.isfile(text)


def _with_evidence(record: Outcome, given: object) -> Extraction[Any] | Failure:
    result, text = record.result(), record.text or str(given)
    return result if isinstance(result, Failure) else Extraction(value=result, text=text, **vars(record.evidence))


class Pipelines:
    def __init__(self, runtime: Runtime, tuned: Tuned | None, encoder: str | None) -> None:
        self._runtime, self.tuned = runtime, tuned
        self.encoders = Encoders(encoder, runtime.service.settings.threads, runtime.service)
        self._last_fitted: dict[object, Fitted] = {}  # since fitting takes seconds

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
            return await fit(task, [], backend, self.encoders, warn), []
        read = await asyncio.to_thread(read_examples, examples, task.record)
        for notice in read.notices:
            warn(notice)
        key = (json.dumps(task.schema), task.system, locale, read.digest, lora_request, thinking)
        if (fitted := self._last_fitted.get(key)) is None:
            fitted = (await fit(task, read.labelled, backend, self.encoders, warn)).fitted
            self._last_fitted = {key: fitted}
        return Pipeline(task, backend, self.encoders, fitted), read.labelled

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
