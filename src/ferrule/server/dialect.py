"""What the routes of one wire protocol share. Each route parses and renders for itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from starlette.responses import Response

from ferrule.core.errors import FerruleError, InvalidAnswer
from ferrule.core.types import Json
from ferrule.server.wire import json_response
from ferrule.serving.service import Service


class Dialect(ABC):
    stream_type: ClassVar[str]
    end_of_stream: ClassVar[bytes]
    key_advice: ClassVar[str]  # how to send the API key
    error_schema: ClassVar[Json]
    id_headers: ClassVar[tuple[str, ...]] = ("x-request-id",)  # in which its clients look for a request's id

    @abstractmethod
    def api_key(self, headers: Mapping[str, str]) -> str | None: ...

    @abstractmethod
    def frame(self, event: Json) -> bytes: ...

    @abstractmethod
    def error_body(self, error: FerruleError, request_id: str) -> Json: ...

    def plain_name(self, model: object, service: Service) -> object:
        """A model's name without what this protocol's clients add to it."""
        return model

    def error_response(self, error: FerruleError, headers: Mapping[str, str], request_id: str) -> Response:
        advice = {"x-should-retry": "false"} if isinstance(error, InvalidAnswer) else {}
        advice |= {"retry-after": "1"} if error.status == 503 else {}
        advice |= {"www-authenticate": "Bearer"} if error.status == 401 else {}
        ids = dict.fromkeys(self.id_headers, headers.get("x-request-id", request_id))
        return json_response(self.error_body(error, request_id), error.status, {**headers, **advice, **ids})


def bearer_token(headers: Mapping[str, str]) -> str | None:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None
