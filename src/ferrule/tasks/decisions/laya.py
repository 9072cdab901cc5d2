"""Answers with Laya, which reads a question, its options and the state, and scores a mark before each option.

The layout and its limits are those that the model was trained with.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ferrule.admission.request_input import PoolingOptions, RequestInput
from ferrule.admission.tokens import check_text
from ferrule.core.errors import Refusal, brief
from ferrule.model.laya import QUESTION_TYPES, LayaConfig
from ferrule.runners.loading import Model
from ferrule.tasks.decisions.method import Method, Reading, joined, pooled, text_of
from ferrule.tasks.decisions.questions import Question
from ferrule.tasks.decisions.state import State

_OPTION_TOKENS, _LEAST_OPTION_TOKENS = 48, 4
_ROOM_FOR_INSTRUCTIONS, _LEAST_INSTRUCTION_TOKENS = 16, 8
_USUAL_CRITERIA = {"false": "no, the statement does not hold", "true": "yes, the statement holds"}


class Laya(Method):
    def __init__(self, model: Model) -> None:
        self._vocabulary, self._context = model.vocabulary, model.runner.context_length
        self._config = LayaConfig.model_validate(model.config["laya"])
        self._marks = [model.named_tokens[name] for name in ("cls_token", "sep_token", "mask_token")]
        self._start, self._separator, self._mark = (self._vocabulary.encode(text)[0] for text in self._marks)

    def read(self, state: State, questions: Sequence[Question], template: RequestInput) -> Reading:
        tokens = self._tokens(text_of(state))
        shared = replace(template, task="token_classify", pooling=PoolingOptions(use_activation=False))
        return joined([self._ask(tokens, question, shared) for question in questions])

    def logits(self, question: Question, values: np.ndarray, baseline: np.ndarray | None) -> np.ndarray:
        return np.asarray(values / self._config.temperature_for(question.kind, len(values)))

    def _tokens(self, text: str) -> list[int]:
        check_text(text, self._context)
        for mark in self._marks:  # a user's text stays text
            text = text.replace(mark, " ")
        return self._vocabulary.encode(text)

    def _ask(self, state: list[int], question: Question, shared: RequestInput) -> Reading:
        options, room = (
            [[self._mark, *self._tokens(f" {text}")[:_OPTION_TOKENS]] for text in _options(question)],
            self._config.head_max_len,
        )
        if room - sum(map(len, options)) < _ROOM_FOR_INSTRUCTIONS:
            options = [
                each[: max(_LEAST_OPTION_TOKENS, (room - _ROOM_FOR_INSTRUCTIONS) // len(options))] for each in options
            ]
        if len(set(map(tuple, options))) < len(options):
            reason = (
                f"has options that this model cannot tell apart by their first words: {brief(question.instructions)}"
            )
            raise Refusal("questions", reason)
        asked = self._tokens(f"{question.kind} question: {question.instructions}")
        tokens = [self._start, *asked[: max(_LEAST_INSTRUCTION_TOKENS, room - sum(map(len, options)))], self._separator]
        marks = []
        for option in options:
            marks.append(len(tokens))
            tokens += option
        prompt = [*tokens, self._separator, *state, self._separator]
        inputs = [replace(shared, prompt=prompt, token_type=QUESTION_TYPES.index(question.kind))]
        return Reading(inputs, lambda answers: [pooled(answers)[0][marks, 0]])


def _options(question: Question) -> list[str]:
    if question.kind == "noul":
        return [
            f"{name}: {own.description or usual}"
            for (name, usual), own in zip(_USUAL_CRITERIA.items(), question.options, strict=True)
        ]
    if question.kind == "score":
        return [f"level {place}: {option}" for place, option in enumerate(question.options)]
    return list(map(str, question.options))
