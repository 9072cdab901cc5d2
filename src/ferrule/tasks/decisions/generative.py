"""Answers with a model that writes, from the logits with which it would begin each option.

The state comes first in each question's prompt, so the prefix cache computes it once.
A question is one sequence, and one more for each place where options that began alike part.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import logaddexp

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import with_fields
from ferrule.runners.loading import Model
from ferrule.serving.answer import Answer
from ferrule.tasks.decisions.method import Method, Reading, joined
from ferrule.tasks.decisions.questions import Kind, Question
from ferrule.tasks.decisions.state import State

Tokens = tuple[int, ...]

_OPENING, _CLOSING = 'The answer is "', '"'
# What the model says of these shows its liking for each option itself.
_NEUTRAL_TEXTS = (
    "Here is a short note.",
    "It happened on Tuesday, and people talked about it.",
    "I would like to know what happens next.",
    "The report was published last week and has twelve pages.",
)
_LEAN_TO_NO = np.array([0.6, 0])  # of a neutral text most claims are false, and not half true
_TEMPERATURES: dict[Kind, float] = {"noul": 0.6, "choice": 1.5, "score": 2}


class Generative(Method):
    def __init__(self, model: Model, can_think: bool) -> None:
        self._model, self._can_think = model, can_think

    def read(self, state: State, questions: Sequence[Question], template: RequestInput) -> Reading:
        return joined([self._ask(state, question, template) for question in questions])

    def baseline(self, question: Question, template: RequestInput) -> Reading:
        neutral = joined([self._ask(State(text), question, template) for text in _NEUTRAL_TEXTS])
        return Reading(neutral.inputs, lambda answers: [np.mean(neutral.values(answers), axis=0)])

    def logits(self, question: Question, values: np.ndarray, baseline: np.ndarray | None) -> np.ndarray:
        if baseline is None:
            return values
        lean = _LEAN_TO_NO if question.kind == "noul" else 0
        return np.asarray((values - baseline + lean) / _TEMPERATURES[question.kind])

    def _ask(self, state: State, question: Question, template: RequestInput) -> Reading:
        paths = [self._spelled(name) for name in question.names]
        forks, prompt = _forks(paths), self._prompt(state, question, template)
        inputs = [
            replace(prompt, continuation=(*start, ways[0]), options=with_fields(prompt.options, logprob_token_ids=ways))
            for start, ways in forks.items()
        ]

        def values(answers: Sequence[Answer]) -> list[np.ndarray]:
            steps: dict[Tokens, float] = {}
            for (start, ways), answer in zip(forks.items(), answers, strict=True):
                logprobs = np.array(answer.prompt_scores[-1].listed)
                steps |= zip(((*start, way) for way in ways), logprobs - logaddexp.reduce(logprobs), strict=True)
            return [np.array([sum(steps.get(path[: end + 1], 0) for end in range(len(path))) for path in paths], float)]

        return Reading(inputs, values)

    def _spelled(self, name: str) -> Tokens:
        """With an end, so that no option is the start of another."""
        vocabulary = self._model.vocabulary
        text = (f" {name}" if self._model.runner.abilities.encoder else name + _CLOSING).encode(errors="replace")
        tokens = vocabulary.spell(text)
        if b"".join(vocabulary.pieces[token] for token in tokens) != text:
            raise Refusal("questions", f"holds an option that this model cannot write: {brief(name)}")
        return (*tokens, vocabulary.eos_ids[0])

    def _prompt(self, state: State, question: Question, template: RequestInput) -> RequestInput:
        text = f"Text: {state.text}\n\n{_wording(question)}"
        params = with_fields(template.params, max_tokens=0, prompt_logprobs=0, seed=0)  # the same on any day
        shared = replace(template, params=params, may_only_score=True, task="generate", quotable=text)
        if state.images and not self._model.runner.abilities.vision:
            raise Refusal("images", "cannot be read, since this model reads only text")
        if self._model.runner.abilities.encoder:
            return replace(shared, prompt=text)
        if not self._model.chat_template:
            return replace(shared, prompt=f"{text}\n{_OPENING}")
        pictures = [{"type": "image_url", "image_url": image.data, "uuid": image.uuid} for image in state.images]
        messages: list[Any] = [
            {"role": "user", "content": [*pictures, {"type": "text", "text": text}]},
            {"role": "assistant", "content": _OPENING},
        ]
        effort = {"reasoning_effort": "none"} if self._can_think else {}
        options = with_fields(shared.options, continue_final_message=True, **effort)
        return replace(shared, messages=messages, options=options)


def _wording(question: Question) -> str:
    if not question.shows_options:
        return question.instructions
    if any(option.description for option in question.options):
        return "\n- ".join([f"{question.instructions} The options are:", *map(str, question.options)])
    if question.kind == "noul":
        return f"{question.instructions} Yes or no?"
    return f"{question.instructions} The options are: {', '.join(question.names)}."


def _forks(paths: Sequence[Tokens]) -> dict[Tokens, list[int]]:
    """Each start after which the paths part, with the tokens that they go on by."""
    forks, groups = {}, [(0, list(paths))]
    while groups:
        depth, alike = groups.pop()
        if len(alike) > 1:
            by_token = defaultdict(list)
            for path in alike:
                by_token[path[depth]].append(path)
            if len(by_token) > 1:
                forks[alike[0][:depth]] = list(by_token)
            groups += [(depth + 1, own) for own in by_token.values()]
    return forks
