"""The one rule that chooses: cross-validate, and give each field to the quickest component that none clearly beats."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from pydantic import JsonValue

from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import FerruleError, StartupError, Unavailable
from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import NOTHING, Component, Context, predict
from ferrule.extraction.examples import Example
from ferrule.extraction.record import Record
from ferrule.extraction.training.held_out import AT_ONCE, calibrate, folds, is_clearly_better, mistakes, without

_FOLDS = 5
# How much is held out, in examples and in characters. The generator is slow, so it gets more only in a close race.
_FOR_ENCODERS, _FOR_GENERATOR = (100, 400_000), [(12, 30_000), (40, 60_000)]


@dataclass(eq=False)
class Candidate:
    fields: tuple[str, ...]
    fit: Callable[[Sequence[Example]], Awaitable[Sequence[Component]]]
    records: list[Record] = field(default_factory=list)  # for the first of the held-out examples
    data: list[JsonValue] = field(default_factory=list)  # of those, with dates and amounts


class Selection:
    def __init__(self, examples: Sequence[Example], context: Context) -> None:
        self._examples, self._context, self._folds = examples, context, folds(examples, _FOLDS)
        self._held = [example for fold in self._folds for example in fold]

    async def choose(
        self, quick: Sequence[Candidate], generator: Candidate
    ) -> tuple[list[Component], Calibration | None]:
        """`quick` is in order of preference. The generator comes last, for whatever the others leave unsettled."""
        for candidate in quick:
            await self._try(candidate, _FOR_ENCODERS)
        chosen = {name: self._best(name, quick) for each in quick for name in each.fields}
        for limits in _FOR_GENERATOR:
            if not all(self._beats(name, own, generator) for name, own in chosen.items()):
                await self._try(generator, limits)
        chosen = {name: own for name, own in chosen.items() if not self._beats(name, generator, own)}
        winners: dict[Candidate, Component] = {}
        for candidate in quick:
            if names := tuple(name for name, own in chosen.items() if own is candidate):
                floors = {
                    name: self._floor(name, candidate) for name in names if not self._beats(name, candidate, generator)
                }
                (fitted,) = await candidate.fit(self._examples)
                winners[candidate] = fitted.model_copy(update={"fields": names, "floors": floors})
        rest = await generator.fit(self._examples)
        return [*winners.values(), *rest], self._calibration(winners | {generator: rest[-1]})

    def _count(self, limits: tuple[int, int]) -> int:
        lengths = accumulate(len(example.text) for example in self._held[: limits[0]])
        return max(1, sum(length <= limits[1] for length in lengths))

    async def _try(self, candidate: Candidate, limits: tuple[int, int]) -> None:
        wanted = self._held[len(candidate.records) : self._count(limits)]
        for fold in self._folds:
            if not (own := [example for example in wanted if example in fold]):
                continue
            components = await candidate.fit(without(fold, self._examples))
            records = await map_in_order(own, partial(self._predict, components), AT_ONCE)
            candidate.records += records
            candidate.data += map(self._parsed, records, own)

    async def _predict(self, components: Sequence[Component], example: Example) -> Record:
        try:
            return await predict(components, example.document, self._context)
        except (Unavailable, StartupError):
            raise
        except FerruleError:
            return NOTHING

    def _parsed(self, record: Record, example: Example) -> JsonValue:
        return self._context.schema.parsed_fields(record.data, example.text)

    def _mistakes(self, name: str, candidate: Candidate) -> list[int]:
        return [mistakes(name, *pair) for pair in zip(self._held, candidate.data, strict=False)]

    def _beats(self, name: str, one: Candidate, other: Candidate) -> bool:
        return is_clearly_better(self._mistakes(name, one), self._mistakes(name, other))

    def _best(self, name: str, candidates: Sequence[Candidate]) -> Candidate:
        rivals = [each for each in candidates if name in each.fields]
        return next(each for each in rivals if not any(self._beats(name, other, each) for other in rivals))

    def _floor(self, name: str, candidate: Candidate) -> float:
        """The least score with which it has been right. The examples say nothing of what lies below."""
        outcomes = zip(candidate.records, self._mistakes(name, candidate), strict=True)
        return min((own.members[name].score for own, count in outcomes if not count and name in own.members), default=1)

    def _calibration(self, winners: dict[Candidate, Component]) -> Calibration | None:
        """From the held-out examples on which every field has been tried."""
        outcomes = []
        for row, example in enumerate(self._held):
            record = NOTHING
            for candidate, component in winners.items():
                for own in candidate.records[row : row + 1]:
                    record = component.added(record, own.only(component.fields))
            if len(record.members) == len(self._context.schema.fields) and not math.isnan(record.score):
                scores = {name: each.score for name, each in record.members.items()}
                outcomes.append((example, self._parsed(record, example), record.score, scores))
        return calibrate(outcomes)
