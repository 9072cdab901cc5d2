"""Keeps examples aside, and compares and calibrates components on them."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from pydantic import JsonValue

from ferrule.core.concurrency import for_each
from ferrule.extraction.calibration import LEAST_EXAMPLES, Calibration, fit_curve
from ferrule.extraction.evaluation.scores import facts
from ferrule.extraction.examples import Example
from ferrule.extraction.record import leaves

T = TypeVar("T")

AT_ONCE = 16


def folds(examples: Sequence[Example], count: int) -> list[list[Example]]:
    """Examples with the same longest quote share a fold, so that to know a name by heart earns nothing."""
    groups = defaultdict[str, list[Example]](list)
    for example in examples:
        quotes = (value for _, value in leaves(example.data) if isinstance(value, str) and value in example.text)
        groups[max(quotes, key=len, default=example.text).casefold()].append(example)
    # A quote that most examples share is a label, and must be learnt.
    parts = [
        part for group in groups.values() for part in ([group] if len(group) * 3 <= len(examples) else _by_text(group))
    ]
    found: list[list[Example]] = [[] for _ in range(count)]
    for part in random.Random(0).sample(parts, len(parts)):
        min(found, key=len).extend(part)
    return [random.Random(0).sample(fold, len(fold)) for fold in found if fold]


def _by_text(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict[str, list[Example]](list)
    for example in examples:
        groups[example.text].append(example)
    return list(groups.values())


def without(held: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
    texts = {example.text for example in held}
    return [example for example in examples if example.text not in texts]


async def answer_until(
    deadline: float | None, answer: Callable[[str], Awaitable[T]], examples: Sequence[Example]
) -> list[tuple[Example, T]]:
    """Those that were done in time, in order."""
    answers: dict[int, T] = {}

    async def answer_one(index: int) -> None:
        answers[index] = await answer(examples[index].text)

    with suppress(TimeoutError):
        async with asyncio.timeout(deadline and deadline - time.monotonic()):
            await for_each(range(len(examples)), answer_one, AT_ONCE)
    return [(examples[index], answers[index]) for index in sorted(answers)]


def mistakes(name: str, example: Example, data: JsonValue) -> int:
    """The values of one field that are missed or wrong."""
    wanted, given = facts(example.data, data)
    return sum(field == name for field, _ in wanted ^ given)


def is_clearly_better(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    """By more than a standard error, on the rows that both have answered. Each has its count of mistakes.

    Each side is given one more row that it wins, so that two lucky rows decide nothing.
    """
    gains = [their - our for our, their in zip(ours, theirs, strict=False) if our != their]
    return bool(gains) and sum(gains) > math.sqrt(sum(gain**2 for gain in gains) * (1 + 2 / len(gains)))


def calibrate(outcomes: Sequence[tuple[Example, JsonValue, float, dict[str, float]]]) -> Calibration | None:
    """Each has the data that was given, and the certainty of it and of each of its fields."""
    wholes, fields = [], []
    for example, data, whole, by_field in outcomes:
        wanted, given = facts(example.data, data)
        wrong = {name for name, _ in wanted ^ given}
        wholes.append((whole, not wrong))
        fields += [(certainty, name not in wrong) for name, certainty in by_field.items()]
    return Calibration(fit_curve(wholes), fit_curve(fields)) if len(wholes) >= LEAST_EXAMPLES else None
