"""Classifying is one question with a choice, asked about each text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.core.errors import Refusal, brief
from ferrule.tasks.decisions.questions import Option, Question, checked_options
from ferrule.tasks.decisions.state import State

MOST_LABELS = 512


@dataclass(frozen=True, kw_only=True)
class Classification:
    label: str
    probs: dict[str, float]  # of every label, in their order; they sum to 1


def classification(labels: Sequence[str], probs: Sequence[float]) -> Classification:
    table = dict(zip(labels, map(float, probs), strict=True))
    return Classification(label=max(table, key=table.__getitem__), probs=table)


def labelling_question(labels: object, instructions: object, shows_labels: bool) -> Question:
    if not isinstance(labels, list | tuple) or len(labels) < 2 or not all(isinstance(each, str) for each in labels):
        raise Refusal("labels", f"should be a list of 2 to {MOST_LABELS} texts, but is {brief(labels)}")
    if not isinstance(instructions, str | None):
        raise Refusal("instructions", f"should be text, but is {brief(instructions)}")
    options = checked_options("labels", list(map(Option, labels)), MOST_LABELS)
    return Question("choice", instructions or "Classify the text.", options, shows_labels)


def state_of(param: str, text: object) -> State:
    if not isinstance(text, str) or not text.strip():
        raise Refusal(param, f"should hold texts that are not empty, but has {brief(text)}")
    return State(text)
