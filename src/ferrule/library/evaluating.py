"""`LLM.evaluate` and `Extractor.evaluate`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from ferrule.core.errors import in_callers_words
from ferrule.extraction.evaluation.precision.check import require_precision
from ferrule.extraction.evaluation.result import Evaluation
from ferrule.extraction.evaluation.trial import Trial, cautions
from ferrule.extraction.examples import Example, GivenExamples, read_examples
from ferrule.extraction.on_pages import as_shown
from ferrule.extraction.pipeline import Pipeline
from ferrule.library.extracting import warn
from ferrule.library.runtime import Runtime


async def evaluate(
    runtime: Runtime,
    pipeline: Pipeline,
    taught: Sequence[Example],
    labelled: GivenExamples,
    use_tqdm: bool,
    precision: float | None = None,
) -> Evaluation:
    """Await it on the runtime's loop."""
    require_precision(precision)
    schema, extract = pipeline.task.record, replace(pipeline, has_details=True).extract
    with in_callers_words({"examples": "labelled"}):
        test = await asyncio.to_thread(read_examples, labelled, schema, is_for_scoring=True)
    for notice in test.notices + cautions(test.labelled, taught):
        warn(notice)
    start = time.perf_counter()
    given = await asyncio.to_thread(as_shown, test.labelled, runtime.service.settings.show_pages)
    records = await runtime.each(given, extract, use_tqdm)
    seconds = time.perf_counter() - start
    return await asyncio.to_thread(lambda: Trial(schema, test.labelled, records, seconds).evaluation(precision, taught))
