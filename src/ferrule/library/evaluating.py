"""`LLM.evaluate`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from ferrule.core.errors import in_callers_words
from ferrule.library.extracting import Pipelines, warn
from ferrule.library.runtime import Runtime
from ferrule.tasks.evaluation.result import Evaluation
from ferrule.tasks.evaluation.trial import Trial, cautions
from ferrule.tasks.examples import GivenExamples, read_examples


async def evaluate(
    runtime: Runtime,
    pipelines: Pipelines,
    labelled: GivenExamples,
    schema: object,
    *,
    examples: GivenExamples | None = None,
    use_tqdm: bool = True,
    **options: Any,
) -> Evaluation:
    """Await it on the runtime's loop."""
    examples = list(examples) if isinstance(examples, Iterator) else examples  # they are read twice
    pipeline = await pipelines.open(schema, examples=examples, details=True, **options)
    record = pipeline.task.record
    with in_callers_words({"examples": "labelled"}):
        test = await asyncio.to_thread(read_examples, labelled, record, is_for_scoring=True)
    shown = () if examples is None else (await asyncio.to_thread(read_examples, examples, record)).labelled
    for notice in test.notices + cautions(test.labelled, shown):
        warn(notice)
    start = time.perf_counter()
    records = await runtime.each([example.text for example in test.labelled], pipeline.extract, use_tqdm)
    seconds = time.perf_counter() - start
    return await asyncio.to_thread(lambda: Trial(record, test.labelled, records, seconds).evaluation())
