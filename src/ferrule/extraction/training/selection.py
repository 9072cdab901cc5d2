"""The one rule that chooses: cross-validate, and give each field to the quickest component that none clearly beats."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import Component, Context
from ferrule.extraction.examples import Example
from ferrule.extraction.training.held_out import folds, without
from ferrule.extraction.training.judge import Answers, Judge

_FOLDS = 5
# How much is held out, in examples and in characters. The generator is slow, so it gets more only in a close race.
_FOR_ENCODERS, _FOR_GENERATOR = (100, 400_000), [(12, 30_000), (40, 60_000)]


@dataclass(eq=False)
class Candidate:
    fields: tuple[str, ...]
    fit: Callable[[Sequence[Example]], Awaitable[Sequence[Component]]]
    answers: Answers = field(default_factory=Answers)


class Selection:
    def __init__(self, examples: Sequence[Example], context: Context) -> None:
        self._examples, self._folds = examples, folds(examples, _FOLDS, context.schema)
        self._judge = Judge([example for fold in self._folds for example in fold], context)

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
        parts = [(component, each.answers) for each, component in (winners | {generator: rest[-1]}).items()]
        return [*winners.values(), *rest], self._judge.calibration(self._judge.joined(parts))

    def _count(self, limits: tuple[int, int]) -> int:
        lengths = accumulate(len(example.text) for example in self._judge.held[: limits[0]])
        return max(1, sum(length <= limits[1] for length in lengths))

    async def _try(self, candidate: Candidate, limits: tuple[int, int]) -> None:
        wanted = self._count(limits)
        for fold, end in zip(self._folds, accumulate(map(len, self._folds)), strict=True):
            if len(candidate.answers.records) < min(end, wanted):
                components = await candidate.fit(without(fold, self._examples))
                await self._judge.ask(components, candidate.answers, min(end, wanted))

    def _beats(self, name: str, one: Candidate, other: Candidate) -> bool:
        return one.answers.beats(other.answers, [name])

    def _best(self, name: str, candidates: Sequence[Candidate]) -> Candidate:
        rivals = [each for each in candidates if name in each.fields]
        return next(each for each in rivals if not any(self._beats(name, other, each) for other in rivals))

    def _floor(self, name: str, candidate: Candidate) -> float:
        """The least score with which it has been right. The examples say nothing of what lies below."""
        outcomes = zip(candidate.answers.records, candidate.answers.mistakes([name]), strict=True)
        return min((own.members[name].score for own, count in outcomes if not count and name in own.members), default=1)
