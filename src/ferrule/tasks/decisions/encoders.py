"""Answers with a sentence encoder by similarity, and with a cross-encoder by entailment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.admission.request_input import PoolingOptions, RequestInput
from ferrule.runners.pooling.similarity import normalized
from ferrule.serving.answer import Answer
from ferrule.tasks.decisions.method import Method, Reading, joined, pooled, text_of
from ferrule.tasks.decisions.questions import Question
from ferrule.tasks.decisions.state import State

RESEMBLANCE = 0.3  # the least cosine of a text and what it is about
COSINE_SCALE = 20.0


class Similarity(Method):
    def read(self, state: State, questions: Sequence[Question], template: RequestInput) -> Reading:
        inputs = [replace(template, task="embed", prompt=text_of(state))]
        return Reading(inputs, lambda answers: [normalized(pooled(answers)[0]) for _ in questions])

    def baseline(self, question: Question, template: RequestInput) -> Reading:
        texts = [str(option).replace("_", " ") for option in question.options]
        if question.kind == "noul":
            no, yes = question.options
            texts = list(filter(None, [no.description, yes.description or question.instructions]))
        inputs = [replace(template, task="embed", prompt=text) for text in texts]
        return Reading(inputs, lambda answers: [normalized(np.stack(pooled(answers)))])

    def logits(self, question: Question, values: np.ndarray, baseline: np.ndarray | None) -> np.ndarray:
        assert baseline is not None
        cosines = (baseline * values).sum(1)
        return np.asarray(
            COSINE_SCALE * (cosines if len(cosines) == len(question.options) else np.append(RESEMBLANCE, cosines))
        )


class Entailment(Method):
    """Each option is a claim about the state, and so a sequence of its own."""

    def __init__(self, entails: int) -> None:
        self._entails = entails  # among the model's classes

    def read(self, state: State, questions: Sequence[Question], template: RequestInput) -> Reading:
        shared = replace(template, task="classify", prompt=text_of(state), pooling=PoolingOptions(use_activation=False))
        return joined([self._ask(question, shared) for question in questions])

    def _ask(self, question: Question, shared: RequestInput) -> Reading:
        if question.kind == "noul":
            claims = [question.options[1].description or question.instructions]
        else:
            names = (option.description or option.name.replace("_", " ") for option in question.options)
            claims = [f"This text is about {name}." for name in names]

        def values(answers: Sequence[Answer]) -> list[np.ndarray]:
            logits = np.stack(pooled(answers))
            odds = logits[:, self._entails] - np.logaddexp.reduce(np.delete(logits, self._entails, 1), 1)
            return [np.append(0, odds) if question.kind == "noul" else odds]

        return Reading([replace(shared, pair=claim) for claim in claims], values)
