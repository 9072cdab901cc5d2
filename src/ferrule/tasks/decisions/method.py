"""What every way of answering has: inputs for the model, and how to read the answers to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal
from ferrule.serving.answer import Answer
from ferrule.tasks.decisions.questions import Question
from ferrule.tasks.decisions.state import State


class Reading(NamedTuple):
    inputs: Sequence[RequestInput]
    values: Callable[[Sequence[Answer]], list[np.ndarray]]  # for each of its questions


def joined(readings: Sequence[Reading]) -> Reading:
    bounds = list(pairwise(accumulate((len(each.inputs) for each in readings), initial=0)))

    def values(answers: Sequence[Answer]) -> list[np.ndarray]:
        parts = (each.values(answers[start:end]) for each, (start, end) in zip(readings, bounds, strict=True))
        return list(chain.from_iterable(parts))

    return Reading([request_input for each in readings for request_input in each.inputs], values)


class Method:
    """`template` has what all of a caller's inputs share."""

    def read(self, state: State, questions: Sequence[Question], template: RequestInput) -> Reading:
        raise NotImplementedError

    def baseline(self, question: Question, template: RequestInput) -> Reading:
        """What does not depend on the state, and so can be kept."""
        return Reading([], lambda answers: [np.zeros(len(question.options))])

    def logits(self, question: Question, values: np.ndarray, baseline: np.ndarray | None) -> np.ndarray:
        """Of the options."""
        return values


def text_of(state: State) -> str:
    if state.images:
        raise Refusal("images", "cannot be read, since this model reads only text")
    return state.text


def pooled(answers: Sequence[Answer]) -> list[np.ndarray]:
    return [answer.pooled.astype(float) for answer in answers if answer.pooled is not None]
