"""OpenAI's keys, frames, errors and usage. The routes from vLLM and SGLang share them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from pydantic import SkipValidation

from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.server.dialect import Dialect, bearer_token
from ferrule.server.exchange import ExchangeBody
from ferrule.server.wire import short_message, to_json
from ferrule.serving.job import Job

_TEXT = {"type": "string"}
_ERROR = {"message": _TEXT, "type": _TEXT, "param": {"type": ["string", "null"]}, "code": {"type": "integer"}}


class OpenAI(Dialect):
    stream_type = "text/event-stream; charset=utf-8"
    end_of_stream = b"data: [DONE]\n\n"
    key_advice = "send it as a bearer token"
    error_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {"error": {"type": "object", "properties": _ERROR}},
        "required": ["error"],
    }

    def api_key(self, headers: Mapping[str, str]) -> str | None:
        return bearer_token(headers) or headers.get("x-api-key")  # Anthropic's clients list /v1/models too

    def frame(self, event: Json) -> bytes:
        return b"data: " + to_json(event) + b"\n\n"

    def error_body(self, error: FerruleError, request_id: str) -> Json:
        """vLLM's nested object, with SGLang's flat keys beside it."""
        param = error.param and error.param[:64]
        flat = {"message": short_message(error), "type": error.kind, "param": param, "code": error.status}
        return {"error": flat, "object": "error", **flat, "request_id": request_id}


OPENAI = OpenAI()


class OpenAIBody(ExchangeBody):
    """With the labels that callers send for their own records, which have no bearing on the answer."""

    user: SkipValidation[str | None] = None
    metadata: SkipValidation[Json | None] = None
    safety_identifier: SkipValidation[str | None] = None
    prompt_cache_key: SkipValidation[str | None] = None
    prompt_cache_retention: SkipValidation[str | None] = None


def usage(job: Job) -> Json:
    return {
        "prompt_tokens": job.prompt_tokens,
        "completion_tokens": job.completion_tokens,
        "total_tokens": job.prompt_tokens + job.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": job.cached_tokens},
    }
