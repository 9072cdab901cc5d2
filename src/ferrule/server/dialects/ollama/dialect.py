"""Ollama's keys, lines, errors and model names."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import ClassVar

from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.server.dialect import Dialect, bearer_token
from ferrule.server.wire import short_message, to_json
from ferrule.serving.job import Job
from ferrule.serving.service import Service

# Ollama's Python client splits a stream at these too.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Ollama(Dialect):
    stream_type = "application/x-ndjson"
    end_of_stream = b""
    key_advice = "send it as a bearer token"
    error_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {"error": {"type": "string"}},
        "required": ["error"],
    }

    def api_key(self, headers: Mapping[str, str]) -> str | None:
        return bearer_token(headers)

    def frame(self, event: Json) -> bytes:
        return to_json(event).decode().translate(_LINE_BREAKS).encode() + b"\n"

    def error_body(self, error: FerruleError, request_id: str) -> Json:
        return {"error": short_message(error), "param": error.param and error.param[:64], "request_id": request_id}

    def plain_name(self, model: object, service: Service) -> object:
        """Programs add the tag that Ollama takes for granted."""
        is_served = model in (service.settings.name, service.tuned_name, *service.gate.adapters.named)
        return model.removesuffix(":latest") if isinstance(model, str) and not is_served else model


OLLAMA = Ollama()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def totals(job: Job) -> Json:
    return {"total_duration": nanoseconds(job.seconds), "load_duration": 0, "prompt_eval_count": job.prompt_tokens}
