"""POST /v1/systemone, for TypeSafe's and Ollama's clients."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

from pydantic import SkipValidation
from starlette.requests import Request

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.decisions.exchange import Deciding
from ferrule.server.dialects.ollama.dialect import Ollama
from ferrule.server.forms import is_form, parse_form
from ferrule.server.tunable_exchange import TunableBody
from ferrule.server.wire import read_bytes
from ferrule.serving.service import Service
from ferrule.tasks.decisions.questions import Decision, Question, read_questions
from ferrule.tasks.decisions.state import State, read_state

_MOST_PARTS = 64
_DEFAULT_NAME = "jev-latest"  # what TypeSafe's client sends unless it is given a model


class TypeSafe(Ollama):
    """Both clients read Ollama's errors."""

    id_headers = ("x-request-id", "x-typesafe-request-id")

    def plain_name(self, model: object, service: Service) -> object:
        return None if model == _DEFAULT_NAME else super().plain_name(model, service)


class SystemOneBody(TunableBody):
    state: SkipValidation[str | Json | list[Any]]
    questions: SkipValidation[dict[str, Json]]
    images: list[str] | None = None  # in base64, or as URLs
    files: list[str] | None = None  # llama.cpp's name for them
    assets: dict[str, Json] | None = None  # TypeSafe's
    keep_alive: SkipValidation[float | str | None] = None  # the model stays loaded anyway


class SystemOne(Deciding[SystemOneBody]):
    dialect = TypeSafe()
    body_type = SystemOneBody
    id_prefix = "decision-"
    state_field = "state"

    _parts: Sequence[tuple[str, bytes]] = ()

    async def read_content(self, request: Request) -> Json:
        if not is_form(request):
            return await super().read_content(request)
        fields, self._parts = await parse_form(request, await read_bytes(request), (), _MOST_PARTS, _is_image_part)
        if not isinstance(content := fields.get("request"), dict):
            raise Refusal("request", "is required in a form, and should be a JSON object")
        return content

    def read(self, body: SystemOneBody) -> tuple[State, Sequence[tuple[str | None, Question]]]:
        images = [*(body.files or ()), *(body.images or ()), *map(self._asset, (body.assets or {}).values())]
        urls = [image if ":" in image else f"data:;base64,{image}" for image in images]
        state = read_state("state", body.state, urls)
        for number, placeholder in enumerate(filter(None, body.assets or ()), 1):
            state = state._replace(text=state.text.replace(placeholder, f"(image {number})"[: len(placeholder)]))
        return state, list(read_questions(body.questions).items())

    def _asset(self, asset: Json) -> str:
        part = next((content for name, content in self._parts if name == asset.get("part")), None)
        data = asset.get("data_base64") if part is None else base64.b64encode(part).decode()
        if asset.get("type") not in (None, "image") or not isinstance(data, str):
            raise Refusal("assets", f"should hold images, each with its data_base64 or part, but has {brief(asset)}")
        return data

    def whole(self) -> Json:
        pairs = zip(self.body.questions.items(), self.decisions, strict=True)
        answers = {name: _answer(decision, asked) for (name, asked), decision in pairs}
        usage = {"input_tokens": self.job.prompt_tokens, "output_tokens": self.job.completion_tokens}
        return {"model": self.model_name, "answers": answers, "usage": usage}


def _is_image_part(name: str) -> bool:
    return name != "request"


def _answer(decision: Decision, asked: Json) -> Json:
    if decision.type == "noul":
        return {"type": "noul", "noul": decision.score}
    answer: Json = {"type": decision.type, "confidence": decision.confidence}
    if decision.type == "choice":
        return answer | {"choice": decision.choice, "probabilities": decision.probabilities}
    levels = [str(place) for place in range(len(decision.probabilities))]
    return answer | {
        "score": decision.score,
        "legend": dict(zip(levels, asked["criteria"], strict=True)),
        "probabilities": dict(zip(levels, decision.probabilities.values(), strict=True)),
    }
