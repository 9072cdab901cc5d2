"""Answers questions about a state with whatever model a service has."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from ferrule.admission.request_input import RequestInput
from ferrule.core.concurrency import map_in_order
from ferrule.core.errors import Refusal, brief, in_callers_words
from ferrule.runners.pooling.activations import softmax
from ferrule.serving.job import Job
from ferrule.serving.service import MAX_SEQUENCES_PER_REQUEST, Service
from ferrule.tasks.decisions.encoders import Entailment, Similarity
from ferrule.tasks.decisions.generative import Generative
from ferrule.tasks.decisions.laya import Laya
from ferrule.tasks.decisions.method import Method, Reading, joined
from ferrule.tasks.decisions.questions import Decision, Question
from ferrule.tasks.decisions.state import State

Run = Callable[[Sequence[RequestInput]], Awaitable[Job]]

_KEPT_BYTES = 32 << 20
_STATES_AT_ONCE = 16


class Taught(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    async def decide(self, state: State, questions: Sequence[tuple[str, Question]]) -> list[Decision]: ...


class _Baseline(NamedTuple):
    values: np.ndarray
    size: int  # with its question's


class Decider:
    """Its coroutines belong on the service's event loop. `template` has what all of a caller's inputs share."""

    def __init__(self, service: Service) -> None:
        self._gate, self._method = service.gate, _method_for(service)
        self._baselines = LRUCache[object, _Baseline](_KEPT_BYTES, lambda each: each.size)

    async def decide_named(
        self,
        state: State,
        questions: Sequence[tuple[str | None, Question]],
        template: RequestInput,
        run: Run,
        taught: Taught | None,
    ) -> list[Decision]:
        """A question whose name has been taught is answered as it was taught."""
        known = {
            index: (name, each)
            for index, (name, each) in enumerate(questions)
            if taught and name and name in taught.names
        }
        others = {index: each for index, (_, each) in enumerate(questions) if index not in known}
        if taught and others and self._method is None:
            name = brief(questions[next(iter(others))][0])
            raise Refusal("questions", f"has {name}, but this model answers only {brief(list(taught.names))}")
        decisions: dict[int, Decision] = {}
        if taught and known:
            decisions |= zip(known, await taught.decide(state, list(known.values())), strict=True)
        if others:
            decisions |= zip(others, await self.decide(state, list(others.values()), template, run), strict=True)
        return [decisions[index] for index in range(len(questions))]

    async def decide_each(
        self,
        states: Sequence[State],
        question: Question,
        template: RequestInput,
        run: Run,
        removes_liking: bool,
        advance: Callable[[int], object] = lambda count: None,
    ) -> list[Decision]:
        async def decide(state: State) -> Decision:
            (decision,) = await self.decide(state, [question], template, run, removes_liking)
            advance(1)
            return decision

        # The first leaves the question's baseline for the others.
        return [*await map_in_order(states[:1], decide, 1), *await map_in_order(states[1:], decide, _STATES_AT_ONCE)]

    @property
    def method(self) -> Method:
        if self._method is None:
            raise Refusal("model", "has classes of its own, and cannot answer other questions")
        return self._method

    async def decide(
        self, state: State, questions: Sequence[Question], template: RequestInput, run: Run, removes_liking: bool = True
    ) -> list[Decision]:
        reading = await self._planned(lambda: self.method.read(state, questions, template), template)
        baselines: Sequence[np.ndarray | None] = [None for _ in questions]
        if removes_liking or not isinstance(self.method, Generative):
            baselines = await self._baselines_of(questions, template, run)
        values = await _values(reading, run)
        return [
            Decision.of(question, softmax(self.method.logits(question, own, baseline)))
            for question, own, baseline in zip(questions, values, baselines, strict=True)
        ]

    async def _baselines_of(self, questions: Sequence[Question], template: RequestInput, run: Run) -> list[np.ndarray]:
        """They are kept for each key and salt apart, so that no caller can tell what another has asked."""
        gate = self._gate
        with in_callers_words(template.spelling):
            adapter = template.adapter and await asyncio.to_thread(gate.adapters.find, template.adapter)
        asker = (gate.salts.of_prefixes(template.owner, template.options.cache_salt), adapter and adapter.digest)
        known = {each: self._baselines[asker, each].values for each in questions if (asker, each) in self._baselines}
        if new := [each for each in dict.fromkeys(questions) if each not in known]:
            reading = await self._planned(
                lambda: joined([self.method.baseline(each, template) for each in new]), template
            )
            known |= zip(new, await _values(reading, run), strict=True)
            for each in new:
                if (size := known[each].nbytes + len(repr(each)) + 1000) < _KEPT_BYTES // 16:
                    self._baselines[asker, each] = _Baseline(known[each], size)
        return [known[each] for each in questions]

    async def _planned(self, plan: Callable[[], Reading], template: RequestInput) -> Reading:
        with in_callers_words(template.spelling):
            reading = await asyncio.to_thread(plan)
            if (count := len(reading.inputs)) > 2 * MAX_SEQUENCES_PER_REQUEST:
                raise Refusal("questions", f"would take {count} passes of this model; ask fewer at a time")
        return reading


_DECIDERS = WeakKeyDictionary[Service, Decider]()


def decider_of(service: Service) -> Decider:
    if service not in _DECIDERS:
        _DECIDERS[service] = Decider(service)
    return _DECIDERS[service]


async def _values(reading: Reading, run: Run) -> list[np.ndarray]:
    answers = []
    for first in range(0, len(reading.inputs), MAX_SEQUENCES_PER_REQUEST):
        answers += (await run(reading.inputs[first : first + MAX_SEQUENCES_PER_REQUEST])).answers
    return reading.values(answers)


def _method_for(service: Service) -> Method | None:
    model, pooler = service.model, service.model.runner.abilities.pooler
    if pooler is None:
        return Generative(model, service.gate.prompts.template.traits.thought_format is not None)
    if "laya" in model.config:
        return Laya(model)
    if "embed" in pooler.tasks:
        return Similarity()
    labels = [label.lower() for label in pooler.labels]
    return Entailment(labels.index("entailment")) if "classify" in pooler.tasks and "entailment" in labels else None
