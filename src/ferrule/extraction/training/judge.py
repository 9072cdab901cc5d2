"""Compares and calibrates components by what they make of held-out examples."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ferrule.core.concurrency import for_each
from ferrule.core.errors import FerruleError, StartupError, Unavailable
from ferrule.core.types import Json
from ferrule.extraction.calibration import LEAST_EXAMPLES, Calibration, fit_curve
from ferrule.extraction.components.component import NOTHING, Component, Context, predict
from ferrule.extraction.evaluation.scores import comparable, facts
from ferrule.extraction.examples import Example
from ferrule.extraction.record import Record, leaves, slot_of
from ferrule.extraction.training.held_out import is_clearly_better

_AT_ONCE = 16


@dataclass
class Answers:
    """To the first of the held-out examples."""

    records: list[Record] = field(default_factory=list)
    wrong_fields: list[list[str]] = field(default_factory=list)  # for each record, once for each missed or wrong value

    def mistakes(self, names: Iterable[str]) -> list[int]:
        return [sum(map(own.count, names)) for own in self.wrong_fields]

    def beats(self, other: Answers, names: Iterable[str]) -> bool:
        return is_clearly_better(self.mistakes(names), other.mistakes(names))


class Judge:
    def __init__(self, held: Sequence[Example], context: Context) -> None:
        self.held, self._context = held, context

    async def ask(
        self, components: Sequence[Component], answers: Answers, count: int, deadline: float | None = None
    ) -> None:
        """Adds to `answers` until it has `count` of them, or until the deadline."""
        found: dict[int, Record] = {}

        async def answer(row: int) -> None:
            try:
                found[row] = await predict(components, self.held[row].document, self._context)
            except (Unavailable, StartupError):
                raise
            except FerruleError:
                found[row] = NOTHING

        with suppress(TimeoutError):
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                await for_each(range(len(answers.records), count), answer, _AT_ONCE)
        while len(answers.records) in found:
            self._add(answers, found[len(answers.records)])

    def joined(self, parts: Sequence[tuple[Component, Answers]]) -> Answers:
        """What these components would have answered in turn. Those that were not asked about a row leave it open."""
        answers = Answers()
        for row in range(max(len(own.records) for _, own in parts)):
            record = NOTHING
            for component, own in parts:
                for each in own.records[row : row + 1]:
                    record = component.added(record, each.only(component.fields)) if component.fields else each
            self._add(answers, record)
        return answers

    def data(self, record: Record, example: Example) -> Json:
        """With dates and amounts."""
        schema = self._context.schema
        return schema.parsed_fields(record.data, example.text) if isinstance(record.data, dict) else record.data

    def calibration(self, answers: Answers) -> Calibration | None:
        """From the records that have every field."""
        wholes, fields, values = [], list[tuple[float, bool]](), list[tuple[float, bool]]()
        for example, record, wrong in zip(self.held, answers.records, answers.wrong_fields, strict=False):
            if record.members.keys() >= self._context.schema.fields.keys() and not math.isnan(record.score):
                wholes.append((record.score, not wrong))
                fields += [(own.score, name not in wrong) for name, own in record.members.items()]
                wanted = {(slot_of(path), comparable(value)) for path, value in leaves(example.data)}
                given = {path: comparable(value) for path, value in leaves(self.data(record, example))}
                values += [(own.score, (slot_of(path), given.get(path)) in wanted) for path, own in record.values()]
        if len(wholes) < LEAST_EXAMPLES:
            return None
        return Calibration(fit_curve(wholes), fit_curve(fields), fit_curve(values))

    def _add(self, answers: Answers, record: Record) -> None:
        example = self.held[len(answers.records)]
        wanted, given = facts(example.data, self.data(record, example))
        answers.records.append(record)
        answers.wrong_fields.append([name for name, _ in wanted ^ given])
