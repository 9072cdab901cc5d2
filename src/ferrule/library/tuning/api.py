"""`ferrule.tune`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from ferrule.core.errors import Refusal, StartupError, brief
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL, DEFAULT_TUNING_MINUTES
from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import require_precision
from ferrule.extraction.evaluation.precision.sampling import split
from ferrule.extraction.examples import Examples, GivenExamples, read_examples
from ferrule.extraction.folder import MODEL_LABELLED
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.task import Task
from ferrule.extraction.teacher import TeacherSettings
from ferrule.library.extracting import warn
from ferrule.library.tuning.destination import Destination
from ferrule.library.tuning.limits import Limits, stopped_by_interrupt
from ferrule.library.tuning.teacher import label
from ferrule.library.tuning.tuner import Tuner, tuning_runtime

_LEAST_EXAMPLES = 5
_USED_SHARE = 0.98  # of the time; the rest is for starting and for the last writes


def tune(
    schema: object,
    examples: GivenExamples,
    output: str | os.PathLike[str],
    *,
    model: str = DEFAULT_MODEL,
    minutes: float = DEFAULT_TUNING_MINUTES,
    locale: str | None = None,
    encoder: str | None = DEFAULT_ENCODER,
    precision: float | None = None,
    teacher: str | None = None,
    teacher_model: str | None = None,
    teacher_api_key: str | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Json:
    """Trains an encoder, or an adapter for `model`, and writes a folder for `Extractor.load`. Gives the scores.

    `examples` is a file, or dicts of `text` and `data`. The server at the URL `teacher` labels those without `data`.
    """
    task = Task(schema, locale=locale)
    return run_tuning(
        task,
        [read_examples(examples, task.record, takes_unlabelled=bool(teacher))],
        Destination(output, overwrite),
        settings | {"model": model},
        minutes=minutes,
        encoder=encoder,
        precision=precision,
        teacher=TeacherSettings(url=teacher, model=teacher_model, api_key=teacher_api_key) if teacher else None,
        verbose=verbose,
    )


def run_tuning(
    task: Task,
    sources: Sequence[Examples],
    destination: Destination,
    settings: Json,
    *,
    minutes: float,
    encoder: str | None,
    precision: float | None,
    teacher: TeacherSettings | None,
    verbose: bool,
) -> Json:
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes < 10**6:
        raise Refusal("minutes", f"should be a number above 0, but is {brief(minutes)}")
    require_precision(precision)
    notify: Callable[[str], object] = (lambda line: print(line, file=sys.stderr)) if verbose else lambda line: None
    for notice in (notice for source in sources for notice in source.notices):
        (notify if verbose else warn)(notice)
    examples = [example for source in sources for example in source.labelled]
    if unknown := sorted(name for example in examples for name in example.unknown):
        raise StartupError(f"A file of examples mentions no {brief(unknown[0])}; label that, if only as empty.")
    known = {example.text for example in examples}
    unlabelled = list(dict.fromkeys(text for source in sources for text in source.unlabelled if text not in known))
    _require_enough(len(known) + len(unlabelled))
    with ExitStack() as stack:
        runtime = stack.enter_context(closing(tuning_runtime(settings)))
        runtime.wait(LocalBackend(runtime).vet(task.schema))
        started = time.monotonic()  # after any download
        if teacher and unlabelled:
            with destination.staging():
                path = destination.folder / MODEL_LABELLED
                shown = split(sources, precision).taught  # or the checked labels would reach the model through it
                labelling = label(unlabelled, task, shown, teacher, path, started + minutes * 30, notify)
                sources = [*sources, runtime.wait(labelling)]
            _require_enough(len({example.text for source in sources for example in source.labelled}))
        tuner = stack.enter_context(closing(Tuner(task, split(sources, precision), runtime, encoder, notify)))
        stop = stack.enter_context(stopped_by_interrupt())
        return tuner.run(destination, Limits(started + minutes * 60 * _USED_SHARE, stop, verbose))


def _require_enough(count: int) -> None:
    if count < _LEAST_EXAMPLES:
        raise StartupError(
            f"Tuning needs {_LEAST_EXAMPLES} different examples or more, and has {count}; try --examples."
        )
