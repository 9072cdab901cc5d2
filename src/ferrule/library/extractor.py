"""`ferrule.Extractor`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import BaseModel

from ferrule.core.errors import Refusal, require_extra
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL
from ferrule.extraction.evaluation.precision.check import Bound, require_precision
from ferrule.extraction.evaluation.result import Evaluation
from ferrule.extraction.examples import Example, GivenExamples
from ferrule.extraction.folder import Tuned, new_manifest, read_tuned
from ferrule.extraction.pipeline import Pipeline
from ferrule.library.evaluating import evaluate
from ferrule.library.extracting import Pipelines, listed_texts, results_of, reviewed_outcomes
from ferrule.library.runtime import Runtime
from ferrule.library.shipping import Shipment
from ferrule.library.tuning.destination import Destination
from ferrule.readers.options import USUAL_COLUMN

GivenSchema = type[BaseModel] | dict[str, Any]


class Extractor:
    """Turns texts into records of one schema. It can be taught with examples, measured, saved and loaded."""

    _runtime: Runtime
    _pipelines: Pipelines
    _pipeline: Pipeline
    _open: Callable[..., Coroutine[Any, Any, tuple[Pipeline, list[Example]]]]
    _shipment: Shipment | None

    def __init__(
        self,
        schema: GivenSchema,
        *,
        model: str = DEFAULT_MODEL,
        instructions: str | None = None,
        show_schema: Literal["fields", "json", "none"] = "fields",
        locale: str | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        precision: float | None = None,
        **settings: Any,
    ) -> None:
        """With a `precision`, `fit` keeps half of the examples to check on. `settings` are those of `LLM`."""
        require_precision(precision)
        options = {"instructions": instructions, "show_schema": show_schema, "locale": locale, "precision": precision}
        self._given = settings | {"encoder": encoder, "schema": schema}
        self._start(schema, None, encoder, settings | {"model": model}, options)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        schema: GivenSchema | None = None,
        *,
        model: str | None = None,
        encoder: str | None = DEFAULT_ENCODER,
        precision: float | None = None,
        **settings: Any,
    ) -> Self:
        """From `save` or `ferrule tune`. With the Pydantic model that it was made for, records are instances."""
        require_precision(precision)
        tuned, extractor = read_tuned(folder).at(precision), cls.__new__(cls)
        extractor._given = settings | {"encoder": encoder, "schema": schema, "model": model}
        extractor._start(schema, tuned, encoder, tuned.engine_settings(settings | {"model": model}, encoder), {})
        return extractor

    @property
    def bound(self) -> Bound | None:
        """What can be said of the accepted rows, if a precision was stated."""
        return check.bound if (check := self._pipeline.fitted.check) else None

    def fit(self, examples: GivenExamples, *, column: str | None = None) -> Self:
        """Learns from a file, a frame, or dicts of `text` and `data`, in place of anything that it has learnt."""
        if self._pipelines.tuned:
            raise Refusal("examples", "cannot be added to an extractor that was loaded; fit a new one on all of them")
        self._pipeline, self._examples = self._runtime.wait(self._open(examples=examples, column=column))
        self._shipment = None
        return self

    def extract(
        self, texts: Any, *, column: str = USUAL_COLUMN, prefix: str = "", details: bool = False, use_tqdm: bool = True
    ) -> Any:
        """For each text a record or a `Failure`, as from `LLM.extract`. A frame comes back with columns added."""
        if hasattr(type(texts), "columns"):
            return self(texts, column=column, prefix=prefix, details=details, use_tqdm=use_tqdm)
        return self._runtime.wait(results_of(self._runtime, self._pipeline, listed_texts(texts), details, use_tqdm))

    def __call__(
        self, batch: Any, *, column: str = USUAL_COLUMN, prefix: str = "", details: bool = False, use_tqdm: bool = False
    ) -> Any:
        """For `map_batches` of Ray Data. A batch that is a dict of arrays comes back as an Arrow table."""
        require_extra("tables", "A data frame", "narwhals", "pyarrow")
        from ferrule.extraction.frames import Frame

        frame = Frame(batch, column, prefix, self._pipeline.task)
        work = reviewed_outcomes(self._runtime, self._pipeline, frame.texts, details, use_tqdm)
        outcomes, reviews = self._runtime.wait(work)
        return frame.having(outcomes, reviews, details or reviews is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        self._shipment = self._shipment or Shipment.of(self.save, Extractor.load, self._given)
        return Shipment, tuple(vars(self._shipment).values())

    def evaluate(self, labelled: GivenExamples, *, precision: float | None = None, use_tqdm: bool = True) -> Evaluation:
        """How often it is right on texts with their right records, and the bound that they give for a `precision`."""
        work = evaluate(self._runtime, self._pipeline, self._examples, labelled, use_tqdm, precision)
        return self._runtime.wait(work)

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
        self._shipment = None
        self._runtime = Runtime(settings.pop("model"), settings)
        self._pipelines = Pipelines(self._runtime, tuned, encoder)
        self._open = partial(self._pipelines.open, schema, **options)
        try:
            self._pipeline, self._examples = self._runtime.wait(self._open())
        except BaseException:
            self.close()
            raise
