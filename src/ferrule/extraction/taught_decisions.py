"""Answers the questions that are named after a fitted extractor's label fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import JsonValue

from ferrule.core.errors import Refusal, brief
from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import Context, predict
from ferrule.extraction.document import Document
from ferrule.extraction.evidence import trust_in
from ferrule.extraction.pipeline import Pipeline
from ferrule.extraction.record import Record
from ferrule.runners.pooling.activations import softmax
from ferrule.tasks.decisions.method import text_of
from ferrule.tasks.decisions.questions import Decision, Question
from ferrule.tasks.decisions.state import State

_LEAST_PROBABILITY = 1e-9
_SHARPNESSES = np.geomspace(0.001, 50, 400)


class TaughtLabels:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, fields = pipeline, pipeline.task.record.fields
        self.names = {name: field.choices for name, field in fields.items() if field.choices and not field.is_list}

    async def decide(self, state: State, questions: Sequence[tuple[str, Question]]) -> list[Decision]:
        pipeline, names = self._pipeline, {name for name, _ in questions}
        labels = [_labels_of(name, question, self.names[name]) for name, question in questions]
        context = Context(pipeline.task.record, pipeline.backend, pipeline.encoders, wants_probs=True)
        record = await predict(pipeline.fitted.components, Document(text_of(state)), context, names)
        curve, decisions = (pipeline.fitted.calibration or Calibration()).field, []
        for (name, question), asked in zip(questions, labels, strict=True):
            found, known = record.members[name], [*self.names[name], None]
            probs = _calibrated(_probabilities(found, known), trust_in(record) * curve(found.score))
            own = probs[[known.index(label) for label in asked]]
            decisions.append(Decision.of(question, own / own.sum()))
        return decisions


def _labels_of(name: str, question: Question, labels: Sequence[JsonValue]) -> list[JsonValue]:
    """The field's label for each option."""
    by_text: Mapping[str, JsonValue] = {str(label).casefold(): label for label in labels} | {
        label: label for label in labels if isinstance(label, str)
    }
    spellings = [[each, each.casefold()] for each in question.names]
    if question.kind == "noul":
        spellings = [["false", "no"], ["true", "yes"]]
    elif question.kind == "score" and all(type(label) is int for label in labels) and len(labels) == len(spellings):
        return sorted(labels, key=lambda label: int(str(label)))
    matched = [next((by_text[each] for each in own if each in by_text), None) for own in spellings]
    if None in matched:
        option = brief(question.names[matched.index(None)])
        raise Refusal(f"questions.{name[:40]}", f"has the option {option}, but was taught {brief(list(labels))}")
    return matched


def _probabilities(found: Record, labels: Sequence[JsonValue]) -> np.ndarray:
    """A generator tells only how sure it is of the label that it wrote."""
    if found.label_probs:
        probs = [sum(prob for label, prob in found.label_probs if label == each) for each in labels]
    else:
        probs = [found.score if each == found.data else (1 - found.score) / (len(labels) - 1) for each in labels]
    return np.maximum(probs, _LEAST_PROBABILITY)


def _calibrated(probs: np.ndarray, chance: float) -> np.ndarray:
    """Made flatter or sharper, in the same order, until the likeliest has about the chance of being right."""
    options = softmax(np.log(probs) * _SHARPNESSES[:, None])
    return np.asarray(options[abs(options.max(1) - chance).argmin()])
