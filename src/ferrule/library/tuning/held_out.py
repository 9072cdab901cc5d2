"""The examples that tuning keeps aside, to score and to calibrate."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import suppress

from ferrule.tasks.calibration import LEAST_EXAMPLES, Calibration, fit_curve
from ferrule.tasks.examples import Example
from ferrule.tasks.pipeline import Pipeline, Record
from ferrule.tasks.scores import facts

_SHARE, _MOST = 0.15, 150
_AT_ONCE = 16

Answered = list[tuple[Example, Record]]


def held_out(examples: Sequence[Example]) -> list[Example]:
    """People's labels, if there are any: a model's would measure only agreement with that model."""
    by_text = {example.text: example for example in examples}
    own = [example for example in by_text.values() if not example.labelled_by] or list(by_text.values())
    return random.Random(0).sample(own, min(len(own), _MOST, max(1, round(len(by_text) * _SHARE))))


async def answer_until(deadline: float, pipeline: Pipeline, examples: Sequence[Example]) -> Answered:
    """Those that were done in time, in order."""
    upcoming, records = enumerate(examples), dict[int, Record]()

    async def take_turns() -> None:
        for index, example in upcoming:
            records[index] = await pipeline.extract(example.text)

    with suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            await asyncio.gather(*(take_turns() for _ in range(_AT_ONCE)))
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
