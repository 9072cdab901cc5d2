"""The examples that are kept aside, to choose a method, to score it and to calibrate it."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from pydantic import JsonValue

from ferrule.core.concurrency import for_each
from ferrule.tasks.calibration import LEAST_EXAMPLES, Calibration, fit_curve
from ferrule.tasks.examples import Example
from ferrule.tasks.pipeline import Pipeline, Record
from ferrule.tasks.scores import Fact, f1_over, facts

_SHARE, _MOST = 0.15, 150
_AT_ONCE = 16

Answered = list[tuple[Example, Record]]


def split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Those held out, and the rest. People's labels are held out: a model's would measure only agreement with it."""
    by_text = {example.text: example for example in examples}
    own = [example for example in by_text.values() if not example.labelled_by] or list(by_text.values())
    held = random.Random(0).sample(own, min(len(own), _MOST, max(2, round(len(by_text) * _SHARE))))
    texts = {example.text for example in held}
    return held, [example for example in examples if example.text not in texts]


async def answer_until(deadline: float | None, pipeline: Pipeline, examples: Sequence[Example]) -> Answered:
    """Those that were done in time, in order."""
    records: dict[int, Record] = {}

    async def answer(index: int) -> None:
        records[index] = await pipeline.extract(examples[index].text)

    with suppress(TimeoutError):
        async with asyncio.timeout(deadline and deadline - time.monotonic()):
            await for_each(range(len(examples)), answer, _AT_ONCE)
    return [(examples[index], records[index]) for index in sorted(records)]


def calibrate(answered: Answered) -> Calibration | None:
    """From records whose confidence is still the model's own."""
    wholes, fields = [], []
    for example, record in answered:
        if record.evidence:
            wrong = {name for name, _ in facts(example.data) ^ facts(record.data)}
            wholes.append((record.evidence.confidence, not wrong))
            fields += [(each.confidence, name not in wrong) for name, each in record.evidence.fields.items()]
    return Calibration(fit_curve(wholes), fit_curve(fields)) if len(wholes) >= LEAST_EXAMPLES else None


def f1_of(names: Collection[str], answered: Answered) -> float:
    """Over these fields alone."""

    def own_facts(data: JsonValue) -> set[Fact]:
        return {fact for fact in facts(data) if fact[0] in names}

    return f1_over([(own_facts(example.data), own_facts(record.data)) for example, record in answered]) or 0
