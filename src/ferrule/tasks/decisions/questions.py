"""A question, and its answer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ferrule.core.errors import Refusal, brief

MOST_QUESTIONS, MOST_OPTIONS = 400, 255
_LONGEST_OPTION = 2000  # characters of its name

Kind = Literal["noul", "choice", "score"]  # the first is the field's word for yes or no


class Option(NamedTuple):
    name: str
    description: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name


@dataclass(frozen=True)
class Question:
    kind: Kind
    instructions: str
    options: tuple[Option, ...]  # no and yes; or levels, from the lowest
    shows_options: bool = True

    @property
    def names(self) -> list[str]:
        return [option.name for option in self.options]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The answer to one question. Its options are "no" and "yes", the choices, or the levels from the lowest."""

    type: Kind
    probabilities: dict[str, float]  # of every option, in their order; they sum to 1

    @classmethod
    def of(cls, question: Question, probabilities: np.ndarray) -> Decision:
        return cls(type=question.kind, probabilities=dict(zip(question.names, probabilities.tolist(), strict=True)))

    @property
    def choice(self) -> str:
        """The likeliest option."""
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def score(self) -> float:
        """The expected place of the option, from 0. For yes or no, that is the probability of yes."""
        return sum(place * prob for place, prob in enumerate(self.probabilities.values()))

    @property
    def confidence(self) -> float:
        """From 0, where all options are as likely, to 1. For a score, a near level costs less than a far one."""
        probs = np.array(list(self.probabilities.values()))
        if len(probs) == 1:
            return 1.0
        if self.type != "score":
            return max(0.0, float(probs.max() * len(probs) - 1) / (len(probs) - 1))
        places = np.arange(len(probs))
        return max(0.0, 1 - float(probs @ abs(places - probs.argmax()) / abs(places - places.mean()).mean()))


def as_text(param: str, content: object) -> str:
    """Text stays as it is, and anything else is shown as JSON."""
    if isinstance(content, str):
        return content
    if isinstance(content, Mapping | list | tuple):
        try:
            return json.dumps(content, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            pass
    raise Refusal(param, f"should be text, or a JSON object or list, but is {brief(content)}")


def yes_or_no(instructions: str, if_no: str = "", if_yes: str = "") -> Question:
    return Question("noul", instructions, (Option("no", if_no), Option("yes", if_yes)))


def checked_options(param: str, options: Sequence[Option], most: int = MOST_OPTIONS) -> tuple[Option, ...]:
    if not 1 <= len(options) <= most:
        raise Refusal(param, f"should hold 1 to {most} options, but holds {len(options)}")
    seen = set[str]()
    for name, _ in options:
        if not name.strip() or len(name) > _LONGEST_OPTION:
            raise Refusal(param, f"needs options of 1 to {_LONGEST_OPTION} characters, but has {brief(name)}")
        if name in seen:
            raise Refusal(param, f"has the option {brief(name)} twice")
        seen.add(name)
    return tuple(options)


def require_count(questions: Sequence[object] | Mapping[str, object]) -> None:
    if not 1 <= len(questions) <= MOST_QUESTIONS:
        raise Refusal("questions", f"should hold 1 to {MOST_QUESTIONS} questions, but holds {len(questions)}")


def refuse_other_keys(param: str, given: Mapping[str, object], known: Sequence[str]) -> None:
    if unknown := [key for key, value in given.items() if key not in known and value is not None]:
        raise Refusal(param, f"has {brief(unknown[0])}, which is not supported")


def read_questions(given: object) -> dict[str, Question]:
    """By name, in the shape of /v1/systemone."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise Refusal("questions", f"should give each question a name, but is {brief(given)}")
    require_count(given)
    return {name: _read_question(f"questions.{name[:40]}", name, each) for name, each in given.items()}


def _read_question(param: str, name: str, given: object) -> Question:
    if not isinstance(given, Mapping):
        raise Refusal(param, f"should be an object with a type, but is {brief(given)}")
    refuse_other_keys(param, given, ("type", "instructions", "criteria"))
    kind, criteria, where = given.get("type"), given.get("criteria"), f"{param}.criteria"
    stated = given.get("instructions")
    instructions = name if stated is None else as_text(f"{param}.instructions", stated)

    def described(value: object) -> str:
        return "" if value is None else as_text(where, value)

    if kind == "noul":
        if not isinstance(criteria := criteria or {}, Mapping):
            raise Refusal(where, f"should describe true and false, but is {brief(criteria)}")
        refuse_other_keys(where, criteria, ("true", "false"))
        return yes_or_no(instructions, described(criteria.get("false")), described(criteria.get("true")))
    if kind == "choice":
        if not isinstance(criteria, Mapping) or not all(isinstance(key, str) for key in criteria):
            raise Refusal(where, f"should give each option its description or null, but is {brief(criteria)}")
        options = [Option(key, described(value)) for key, value in criteria.items()]
        return Question("choice", instructions, checked_options(where, options))
    if kind == "score":
        if not isinstance(criteria, list | tuple):
            raise Refusal(where, f"should list the levels from the lowest, but is {brief(criteria)}")
        return Question("score", instructions, checked_options(where, [Option(described(each)) for each in criteria]))
    raise Refusal(f"{param}.type", f"should be noul, choice or score, but is {brief(kind)}")
