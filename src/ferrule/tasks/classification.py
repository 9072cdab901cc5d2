"""Classifies with a generative model: each label is scored whole, as the answer to one shared prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferrule.admission.chat import Message
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import with_fields
from ferrule.runners.loading import Model
from ferrule.serving.answer import Answer

MOST_LABELS = 512
CONTENT_FREE = "N/A"  # what the model says of this shows its liking for each label itself
_OPENING = 'The label that fits the text best is "'  # small models did better after this than inside JSON


@dataclass(frozen=True, kw_only=True)
class Classification:
    label: str
    probs: dict[str, float]  # of every label, in their order; they sum to 1


def classification(labels: Sequence[str], probs: Sequence[float]) -> Classification:
    table = dict(zip(labels, map(float, probs), strict=True))
    return Classification(label=max(table, key=table.__getitem__), probs=table)


class Labelling:
    def __init__(self, labels: object, instructions: object, shows_labels: bool, model: Model) -> None:
        if not isinstance(labels, list | tuple) or not all(isinstance(each, str) and each.strip() for each in labels):
            raise Refusal("labels", f"should be a list of texts for a model that generates, but is {brief(labels)}")
        if not 2 <= len(labels) <= MOST_LABELS or len(set(labels)) < len(labels):
            raise Refusal("labels", f"should hold 2 to {MOST_LABELS} labels that all differ, but is {brief(labels)}")
        if not isinstance(instructions, str | None):
            raise Refusal("instructions", f"should be text, but is {brief(instructions)}")
        if model.runner.abilities.pooler:
            raise Refusal("labels", "needs a model that generates; this one has classes of its own, or none")
        self.labels: list[str] = list(labels)
        self._model = model
        self._task = (instructions or "Classify the text.") + f" The labels are: {', '.join(labels)}." * shows_labels

    def inputs(self, text: object, template: RequestInput) -> list[RequestInput]:
        """One for each label. The engine computes the pages of their common prompt once."""
        if not isinstance(text, str) or not text.strip():
            raise Refusal(
                template.spelling.get("prompt"), f"should hold texts that are not empty, but has {brief(text)}"
            )
        params = with_fields(template.params, max_tokens=0, prompt_logprobs=0)
        shared = replace(template, params=params, may_only_score=True, task="generate", quotable=text)
        question = f"Text: {text}\n\n{self._task}"
        if self._model.runner.abilities.encoder:
            return [replace(shared, prompt=question, continuation=(f" {label}", True)) for label in self.labels]
        if self._model.chat_template:
            messages: list[Message] = [
                {"role": "user", "content": question},
                {"role": "assistant", "content": _OPENING},
            ]
            shared = replace(
                shared, messages=messages, options=with_fields(shared.options, continue_final_message=True)
            )
        else:
            shared = replace(shared, prompt=f"{question}\nAnswer: {_OPENING}")
        # With its closing quote, so that a label gains nothing from being the start of a longer one.
        return [replace(shared, continuation=(f'{label}"', False)) for label in self.labels]

    def classify(self, answers: Sequence[Answer], prior: Sequence[Answer] = ()) -> Classification:
        """`prior` holds the answers for `CONTENT_FREE`, if the probabilities are to be divided by those."""
        logprobs = _logprobs(answers) - (_logprobs(prior) if prior else 0)
        odds = np.exp(logprobs - logprobs.max())
        return classification(self.labels, odds / odds.sum())


def _logprobs(answers: Sequence[Answer]) -> np.ndarray:
    return np.array([sum(score.logprob for score in answer.prompt_scores) for answer in answers])
