"""`ferrule.Extractor`."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import BaseModel

from ferrule.core.errors import Refusal
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL
from ferrule.extraction.evaluation.result import Evaluation
from ferrule.extraction.examples import GivenExamples
from ferrule.extraction.folder import Tuned, read_tuned
from ferrule.library.evaluating import evaluate
from ferrule.library.extracting import Pipelines, Texts, listed_texts, results_of
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.destination import Destination, new_manifest

GivenSchema = type[BaseModel] | dict[str, Any]


class Extractor:
    """Turns texts into records of one schema. It can be taught with examples, measured, saved and loaded."""

    def __init__(
        self,
        schema: GivenSchema,
        *,
        model: str = DEFAULT_MODEL,
        instructions: str | None = None,
        show_schema: Literal["fields", "json", "none"] = "fields",
        locale: str | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        **settings: Any,
    ) -> None:
        """`settings` are those of `LLM`."""
        options = {"instructions": instructions, "show_schema": show_schema, "locale": locale}
        self._start(schema, None, encoder, settings | {"model": model}, options)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        schema: GivenSchema | None = None,
        *,
        model: str | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        **settings: Any,
    ) -> Self:
        """From `save` or `ferrule tune`. With the Pydantic model that it was made for, records are instances."""
        tuned, extractor = read_tuned(folder), cls.__new__(cls)
        extractor._start(schema, tuned, encoder, tuned.engine_settings(settings | {"model": model}, encoder), {})
        return extractor

    def fit(self, examples: GivenExamples) -> Self:
        """Learns from a file, or dicts of `text` and `data`, in place of anything that it has learnt before."""
        if self._pipelines.tuned:
            raise Refusal("examples", "cannot be added to an extractor that was loaded; fit a new one on all of them")
        self._pipeline, self._examples = self._runtime.wait(self._open(examples=examples))
        return self

    def extract(self, texts: Texts, *, details: bool = False, use_tqdm: bool = True) -> list[Any]:
        """As `LLM.extract` returns them: for each text a record, or a `Failure`."""
        return self._runtime.wait(results_of(self._runtime, self._pipeline, listed_texts(texts), details, use_tqdm))

    def evaluate(self, labelled: GivenExamples, *, use_tqdm: bool = True) -> Evaluation:
        """How often it is right on texts with their right records."""
        return self._runtime.wait(evaluate(self._runtime, self._pipeline, self._examples, labelled, use_tqdm))

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder for `load` and `--tuned`. It holds the texts of the examples that the model is shown."""
        destination, pipeline = Destination(folder, overwrite), self._pipeline
        tuned = self._pipelines.tuned or Tuned(
            destination.folder, new_manifest(pipeline.task, pipeline.fitted, self._runtime.service.settings)
        )
        with destination.staging() as staged:
            for name in tuned.model_files:
                (staged / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(tuned.folder / name, staged / name)
            self._runtime.wait(replace(tuned, folder=staged).write(self._runtime.service, pipeline.encoders))
            destination.take(staged)

    def close(self) -> None:
        self._pipelines.encoders.close()
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self,
        schema: object,
        tuned: Tuned | None,
        encoder: str | None,
        settings: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        self._runtime = Runtime(settings.pop("model"), settings)
        self._pipelines = Pipelines(self._runtime, tuned, encoder)
        self._open = partial(self._pipelines.open, schema, **options)
        try:
            self._pipeline, self._examples = self._runtime.wait(self._open())
        except BaseException:
            self.close()
            raise
