"""Scores what `tune` has fitted on the held-out examples, and chooses the fastest that nothing clearly beats."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from ferrule.core.params import LoRARequest
from ferrule.core.types import Json
from ferrule.extraction.components.component import Component, Context
from ferrule.extraction.evaluation.trial import Trial
from ferrule.extraction.examples import Example
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.schema import Schema
from ferrule.extraction.training.held_out import is_clearly_better
from ferrule.extraction.training.judge import Answers, Judge
from ferrule.library.runtime import Runtime

_MUCH_SLOWER, _WORTHWHILE = 2, 1 / 3  # times as slow, and the share of the mistakes that it must then save


@dataclass(frozen=True)
class Entry:
    name: str
    component: Component
    answers: Answers
    seconds: float  # for a row, with the others of its name

    def narrowed(self, names: Collection[str]) -> Entry:
        fields = tuple(name for name in self.component.fields if name in names)
        return replace(self, component=self.component.model_copy(update={"fields": fields}))


Team = list[Entry]  # they are asked in turn


class Contest:
    def __init__(
        self,
        held: Sequence[Example],
        schema: Schema,
        runtime: Runtime,
        encoders: Encoders,
        notify: Callable[[str], object],
    ) -> None:
        self._schema, self._runtime, self._encoders, self._notify = schema, runtime, encoders, notify
        self.judge = self._judge(held, None)
        self.scores: list[Json] = []  # of every candidate

    def enter(
        self, name: str, components: Sequence[Component], deadline: float, adapter: LoRARequest | None = None
    ) -> Team:
        """Scores and times them together."""
        # Copies, or what an earlier candidate has embedded would make this one look fast.
        judge, answers = self._judge([replace(each) for each in self.judge.held], adapter), Answers()
        for component in components:
            self._runtime.wait(component.load(self._encoders))
        started = time.monotonic()
        self._runtime.wait(judge.ask(components, answers, len(judge.held), deadline))
        speed = len(answers.records) / (time.monotonic() - started)
        fields = [name for name in self._schema.fields if any(name in each.fields for each in components)]
        if scores := self.summary(answers, fields):
            self.scores.append({"name": name, "fields": fields, **scores, "rows_per_second": round(speed, 1)})
            self._notify(
                f"{name}: F1 {scores['f1']:.2f} on {scores['records']} examples, at {speed:.1f} rows a second."
            )
        return [Entry(name, each, answers, 1 / speed if speed else math.inf) for each in components]

    def answers(self, team: Team) -> Answers:
        return self.judge.joined([(each.component, each.answers) for each in team])

    def beats(self, team: Team, other: Team, names: Collection[str]) -> bool:
        """By enough to be worth its time."""
        pairs = list(zip(self.answers(team).mistakes(names), self.answers(other).mistakes(names), strict=False))
        ours, theirs = [our for our, _ in pairs], [their for _, their in pairs]
        if _seconds(team) <= _seconds(other):
            return sum(ours) < sum(theirs)
        saved = _WORTHWHILE if _seconds(team) > _MUCH_SLOWER * _seconds(other) else 0
        return is_clearly_better(ours, theirs) and sum(ours) <= sum(theirs) * (1 - saved)

    def can_be_beaten(self, team: Team, names: Collection[str]) -> bool:
        """Whether a rival that made no mistake would beat it."""
        mistakes = self.answers(team).mistakes(names)
        return is_clearly_better([0] * len(mistakes), mistakes)

    @property
    def last_has_collapsed(self) -> bool:
        """Training sometimes ends in a model that gives every text the same answer."""
        return bool(self.scores) and 2 * self.scores[-1]["f1"] < max(each["f1"] for each in self.scores)

    def summary(self, answers: Answers, names: Collection[str]) -> Json | None:
        if not answers.records:
            return None
        pairs = list(zip(answers.records, self.judge.held, strict=False))
        others = frozenset(self._schema.fields).difference(names)
        examples = [replace(each, data=_without(each.data, others), unknown=others) for _, each in pairs]
        scores = Trial(self._schema, examples, [Outcome(data=self.judge.data(*pair)) for pair in pairs], 1).evaluation()
        return {
            "records": scores.rows,
            "f1": scores.records_right if scores.f1 is None else scores.f1,
            "records_right": scores.records_right,
            "absent_but_filled": scores.absent_but_filled,
        }

    def _judge(self, held: Sequence[Example], adapter: LoRARequest | None) -> Judge:
        backend = LocalBackend(self._runtime, adapter=adapter)
        return Judge(held, Context(self._schema, backend, self._encoders, wants_probs=True))


def with_helpers(tuned: Entry, helpers: Team, is_labels_alone: bool) -> Team:
    """Each helper costs another pass, so it must be clearly better.

    Where helpers could fill the whole record, it is the tuned encoder that must be: it learns few examples by heart.
    """
    chosen = [
        each
        for each in helpers
        if each.answers.beats(tuned.answers, each.component.fields)
        or (is_labels_alone and not tuned.answers.beats(each.answers, each.component.fields))
    ]
    # A tagger may find no quote that a field needs, so the tuned encoder stays behind it.
    settled = {name for each in chosen if each.component.fills_always for name in each.component.fields}
    rest = tuned.narrowed(set(tuned.component.fields) - settled)
    return [*chosen, rest] if rest.component.fields else chosen


def _seconds(team: Team) -> float:
    return sum({each.name: each.seconds for each in team}.values())


def _without(data: JsonValue, names: Collection[str]) -> JsonValue:
    return {name: value for name, value in data.items() if name not in names} if isinstance(data, dict) else data
