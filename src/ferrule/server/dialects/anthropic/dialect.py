"""Anthropic's keys, frames and errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ferrule.core.errors import FerruleError
from ferrule.core.types import Json
from ferrule.server.dialect import Dialect, bearer_token
from ferrule.server.wire import short_message, to_json

_TEXT = {"type": "string"}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


class Anthropic(Dialect):
    stream_type = "text/event-stream; charset=utf-8"
    end_of_stream = b""
    key_advice = "send it in the header x-api-key"
    id_headers = ("x-request-id", "request-id")
    error_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {
            "type": {"const": "error"},
            "error": {"type": "object", "properties": {"type": _TEXT, "message": _TEXT}},
            "request_id": _TEXT,
        },
        "required": ["type", "error"],
    }

    def api_key(self, headers: Mapping[str, str]) -> str | None:
        return headers.get("x-api-key") or bearer_token(headers)

    def frame(self, event: Json) -> bytes:
        return f"event: {event['type']}\ndata: ".encode() + to_json(event) + b"\n\n"

    def error_body(self, error: FerruleError, request_id: str) -> Json:
        kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
        fault: Json = {"type": kind, "message": short_message(error), "param": error.param and error.param[:64]}
        if error.param == "thread":  # the client's tool runner asks for one, and on this code goes on without
            fault["details"] = {"error_code": "thread_unsupported_request"}
        return {"type": "error", "error": fault, "request_id": request_id}


ANTHROPIC = Anthropic()
