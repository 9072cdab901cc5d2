"""The one rule that chooses: cross-validate, and give each field to the quickest component that none clearly beats."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from pydantic import JsonValue

from ferrule.core.errors import FerruleError, StartupError, Unavailable
from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import NOTHING, Component, Context, Prediction, joined
from ferrule.extraction.examples import Example
from ferrule.extraction.training.held_out import answer_until, calibrate, folds, is_clearly_better, mistakes, without
from ferrule.values.errors import Unparsed

_FOLDS = 5
# How much is held out, in examples and in characters. The generator is slow, so it gets more only in a close race.
_FOR_ENCODERS, _FOR_GENERATOR = (100, 400_000), [(12, 30_000), (40, 60_000)]


@dataclass(eq=False)
class Candidate:
    fields: tuple[str, ...]
    fit: Callable[[Sequence[Example]], Awaitable[Component]]
    predictions: list[Prediction] = field(default_factory=list)  # for the first of the held-out examples
    data: list[JsonValue] = field(default_factory=list)  # of those, with dates and amounts


class Selection:
    def __init__(self, examples: Sequence[Example], context: Context) -> None:
        self._examples, self._context, self._folds = examples, context, folds(examples, _FOLDS)
        self._held = [example for fold in self._folds for example in fold]

    async def choose(
        self, quick: Sequence[Candidate], generator: Candidate
    ) -> tuple[list[Component], Calibration | None]:
        """`quick` is in order of cost. The generator comes last, for whatever the others leave unsettled."""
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
                fitted = await candidate.fit(self._examples)
                winners[candidate] = fitted.model_copy(update={"fields": names, "floors": floors})
        winners[generator] = await generator.fit(self._examples)
        return list(winners.values()), self._calibration(winners)

    def _count(self, limits: tuple[int, int]) -> int:
        lengths = accumulate(len(example.text) for example in self._held[: limits[0]])
        return max(1, sum(length <= limits[1] for length in lengths))

    async def _try(self, candidate: Candidate, limits: tuple[int, int]) -> None:
        wanted = self._held[len(candidate.predictions) : self._count(limits)]
        for fold in self._folds:
            if not (own := [example for example in wanted if example in fold]):
                continue
            component = await candidate.fit(without(fold, self._examples))
            for example, prediction in await answer_until(None, partial(self._predict, component), own):
                candidate.predictions.append(prediction)
                candidate.data.append(self._parsed(prediction, example))

    async def _predict(self, component: Component, text: str) -> Prediction:
        try:
            return await component.predict(text, self._context)
        except (Unavailable, StartupError):
            raise
        except FerruleError:
            return NOTHING

    def _parsed(self, prediction: Prediction, example: Example) -> JsonValue:
        """A field whose quote has no value is left out, and so counts as missed."""
        data: dict[str, JsonValue] = {}
        for name, value in prediction.data.items() if isinstance(prediction.data, dict) else ():
            with suppress(Unparsed):
                parsed = self._context.schema.parsing.parsed({name: value}, example.text).data
                data |= parsed if isinstance(parsed, dict) else {}
        return data

    def _mistakes(self, name: str, candidate: Candidate) -> list[int]:
        return [mistakes(name, *pair) for pair in zip(self._held, candidate.data, strict=False)]

    def _beats(self, name: str, one: Candidate, other: Candidate) -> bool:
        return is_clearly_better(self._mistakes(name, one), self._mistakes(name, other))

    def _best(self, name: str, candidates: Sequence[Candidate]) -> Candidate:
        rivals = [each for each in candidates if name in each.fields]
        return next(each for each in rivals if not any(self._beats(name, other, each) for other in rivals))

    def _floor(self, name: str, candidate: Candidate) -> float:
        """The least certainty with which it has been right. The examples say nothing of what lies below."""
        outcomes = zip(candidate.predictions, self._mistakes(name, candidate), strict=True)
        right = [each.certainty for each, count in outcomes if not count and name in each.sources]
        return min((certainty.of_field(name) for certainty in right if certainty), default=1.0)

    def _calibration(self, winners: dict[Candidate, Component]) -> Calibration | None:
        """From the held-out examples on which every field has been tried."""
        outcomes, schema = [], self._context.schema
        for row, example in enumerate(self._held):
            parts, unsettled = [], set(schema.fields)
            for candidate, component in winners.items():
                if row < len(candidate.predictions) and unsettled:
                    parts.append(component.kept(candidate.predictions[row], unsettled))
                    unsettled -= parts[-1].sources.keys()
            if not unsettled and (sure := (whole := joined(parts, schema)).certainty):
                outcomes.append((example, self._parsed(whole, example), sure.whole, dict(sure.written)))
        return calibrate(outcomes)
