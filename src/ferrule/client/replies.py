"""What a server's reply means, and who has to act if it is no answer."""

from __future__ import annotations

import json
import re
import time
from email.utils import mktime_tz, parsedate_tz

import httpx

from ferrule.core.errors import FerruleError, Refusal, StartupError, TooLong, Unavailable
from ferrule.core.types import Json

_REFUSED = (400, 413, 422)
_LATER = (408, 409, 425, 429)
# Servers have no common code for this, only words. The last two are Ferrule's limits on characters.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long"
    r"|has a length of|x-quote, which takes",
    re.IGNORECASE,
)


class BadReply(FerruleError):
    """The server is there, but failed at this request."""


class Busy(Unavailable):
    """The server has said how long to wait."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


def check_status(reply: httpx.Response) -> None:
    """`Unavailable` may pass, and `StartupError` would come again for any request."""
    if (status := reply.status_code) == 200:
        return
    message = _message(reply.content) or f"the server answered {status}"
    if status in _REFUSED:
        raise (TooLong if _TOO_LONG.search(message) else Refusal)(None, message)
    if status == 500:
        raise BadReply(message)
    if status in _LATER or status > 500:
        pause = _seconds_in(reply.headers.get("Retry-After", ""))
        raise Unavailable(message) if pause is None else Busy(message, pause)
    check_key(reply)
    raise StartupError(f"{reply.url} gives status {status} ({message}); check the URL, the model and the API key.")


def _seconds_in(retry_after: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    return None if (when := parsedate_tz(retry_after)) is None else max(mktime_tz(when) - time.time(), 0)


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


def streamed_choices(data: str) -> list[Json]:
    """The first choice in one event of a stream, if it has any."""
    event = read_object(data) if "{" in data else {}
    if "error" in event:
        raise BadReply(_message(data) or "the server ended the answer with an error")
    return list(event.get("choices") or ())[:1]


def _message(content: bytes | str) -> str | None:
    try:
        body = read_object(content)
        return str(body.get("error", body)["message"])
    except (BadReply, LookupError, TypeError):
        return None
