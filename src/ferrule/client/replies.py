"""What a server's reply means, and who has to act if it is no answer."""

from __future__ import annotations

import json

import httpx

from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable
from ferrule.core.types import Json

_REFUSED = (400, 413, 422)
_LATER = (408, 409, 425, 429)


class BadReply(FerruleError):
    """The server is there, but failed at this request."""


def check_status(reply: httpx.Response) -> None:
    """`Unavailable` may pass, and `StartupError` would come again for any request."""
    if (status := reply.status_code) == 200:
        return
    message = _message(reply.content) or f"the server answered {status}"
    if status in _REFUSED:
        raise Refusal(None, message)
    if status == 500:
        raise BadReply(message)
    if status in _LATER or status > 500:
        raise Unavailable(message)
    check_key(reply)
    raise StartupError(f"{reply.url} gives status {status} ({message}); check the URL, the model and the API key.")


def check_key(reply: httpx.Response) -> None:
    if reply.status_code == 401:
        raise StartupError(
            f"{reply.url} wants another API key; give --api-key, or for a teacher --teacher-api-key. "
            "FERRULE_API_KEY is sent only to the server that FERRULE_URL names."
        )


def read_object(content: bytes | str) -> Json:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise BadReply("the server's reply is not a JSON object")
    return value


def streamed_choices(line: str) -> list[Json]:
    """The first choice in one line of a stream, if it has any."""
    event = read_object(line[5:]) if line.startswith("data:") and "{" in line else {}
    if "error" in event:
        raise BadReply(_message(line[5:]) or "the server ended the answer with an error")
    return list(event.get("choices") or ())[:1]


def _message(content: bytes | str) -> str | None:
    try:
        body = read_object(content)
        return str(body.get("error", body)["message"])
    except (BadReply, LookupError, TypeError):
        return None
