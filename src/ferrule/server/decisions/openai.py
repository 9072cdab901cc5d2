"""POST /v1/decisions, for OpenAI's client."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pydantic import SkipValidation

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.decisions.exchange import Deciding
from ferrule.server.dialects.openai.dialect import OPENAI, OpenAIBody
from ferrule.server.dialects.openai.responses_body import chat_messages
from ferrule.server.tunable_exchange import TunableBody
from ferrule.tasks.decisions.questions import (
    Decision,
    Option,
    Question,
    as_text,
    checked_options,
    refuse_other_keys,
    require_count,
    yes_or_no,
)
from ferrule.tasks.decisions.state import State, read_state

_LISTS = {"choice": ("choices", "value"), "score": ("levels", "label")}


class OpenAIDecisionsBody(TunableBody, OpenAIBody):
    input: SkipValidation[str | list[Json]]
    questions: list[Json]
    prompt_cache_options: SkipValidation[Json | None] = None  # the state is always cached


class Decisions(Deciding[OpenAIDecisionsBody]):
    dialect = OPENAI
    body_type = OpenAIDecisionsBody
    id_prefix = "decision-"
    state_field = "input"

    def read(self, body: OpenAIDecisionsBody) -> tuple[State, Sequence[tuple[str | None, Question]]]:
        require_count(body.questions)
        messages = [
            each | {"content": _with_json_as_text(each.get("content"))} for each in chat_messages(None, body.input)
        ]
        questions = [_named_question(f"questions[{index}]", each) for index, each in enumerate(body.questions)]
        return read_state("input", messages or "", is_chat=bool(messages)), questions

    def whole(self) -> Json:
        job = self.job
        usage = {
            "input_tokens": job.prompt_tokens,
            "input_tokens_details": {"cached_tokens": job.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": job.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": job.prompt_tokens + job.completion_tokens,
        }
        answers = list(map(_answer, self.decisions, self.body.questions))
        return {"model": self.model_name, "answers": answers, "usage": usage}


def _with_json_as_text(content: Any) -> Any:
    def part(given: Any) -> Any:
        is_json = isinstance(given, dict) and given.get("type") == "input_json"
        return {"type": "input_text", "text": as_text("input_json", given.get("data"))} if is_json else given

    return list(map(part, content)) if isinstance(content, list) else content


def _instructions(param: str, given: object) -> str:
    texts = []
    for part in _with_json_as_text(given if isinstance(given, list) else [{"type": "input_text", "text": given}]):
        match part:
            case {"type": "input_text", "text": str(text)}:
                texts.append(text)
            case {"type": "input_image"}:
                raise Refusal(param, "cannot hold an input_image; put it in input")
            case _:
                raise Refusal(param, f"should be text, or parts of text and JSON, but is {brief(given)}")
    return "\n".join(texts)


def _named_question(param: str, given: Json) -> tuple[str | None, Question]:
    kind, name = given.get("type"), given.get("name")
    if kind not in ("predicate", "choice", "score"):
        raise Refusal(f"{param}.type", f"should be predicate, choice or score, but is {brief(kind)}")
    if not isinstance(name, str | None):
        raise Refusal(f"{param}.name", f"should be text, but is {brief(name)}")
    refuse_other_keys(param, given, ("type", "name", "instructions", *_LISTS.get(kind, ())[:1]))
    instructions = _instructions(f"{param}.instructions", given.get("instructions"))
    if kind == "predicate":
        return name, yes_or_no(instructions)
    field, key = _LISTS[kind]
    return name, Question(kind, instructions, _options(f"{param}.{field}", given.get(field), key))


def _options(param: str, given: object, key: str) -> tuple[Option, ...]:
    if not isinstance(given, list):
        raise Refusal(param, f"should be a list, but is {brief(given)}")
    for entry in given:
        is_named = isinstance(entry, dict) and isinstance(entry.get(key), str | bool if key == "value" else str)
        if not is_named or not isinstance(entry.get("description"), str | None):
            raise Refusal(param, f"needs a {key} for each, and any description as text, but has {brief(entry)}")
        refuse_other_keys(param, entry, (key, "description"))
    booleans = {json.dumps(entry[key]) for entry in given if isinstance(entry[key], bool)}

    def name(value: str | bool) -> str:
        """A boolean and a text may be spelled alike, and are two options."""
        return value if isinstance(value, str) and value not in booleans else json.dumps(value)

    return checked_options(param, [Option(name(entry[key]), entry.get("description") or "") for entry in given])


def _answer(decision: Decision, asked: Json) -> Json:
    answer = {"type": asked["type"], "name": asked.get("name")}
    if decision.type == "noul":
        return answer | {"probability": decision.score}
    field, key = _LISTS[decision.type]
    pairs = list(zip((entry[key] for entry in asked[field]), decision.probabilities.values(), strict=True))
    answer["confidence"] = decision.confidence
    if decision.type == "choice":
        listed = [{"value": value, "probability": prob} for value, prob in pairs]
        return answer | {"choice": max(pairs, key=lambda pair: pair[1])[0], "probabilities": listed}
    listed = [{"label": label, "value": place, "probability": prob} for place, (label, prob) in enumerate(pairs)]
    return answer | {"score": decision.score, "probabilities": listed}
