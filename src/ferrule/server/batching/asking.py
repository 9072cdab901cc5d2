"""Sends a line's body to its route within this process, so that every rule, log and metric applies to it."""

from __future__ import annotations

import asyncio
import json
import logging

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message

from ferrule.core.types import Json
from ferrule.server import owners
from ferrule.server.storage.batches import Usage

logger = logging.getLogger("ferrule")

SCOPE_KEY = "ferrule.batch"  # no header can set it; the caller's key was checked when the batch was made


async def ask(app: ASGIApp, path: str, body: bytes, owner: str, **state: object) -> Json:
    """The `response` of a result. Cancelling it is the client's disconnect. The route finds `state` on its request."""
    unread, heard = [body], list[Message]()

    async def receive() -> Message:
        if not unread:
            await asyncio.Future()
        return {"type": "http.request", "body": unread.pop()}

    async def send(message: Message) -> None:
        heard.append(message)

    scope = {"type": "http", "method": "POST", "scheme": "http", "path": path, "query_string": b"", "headers": []}
    try:
        await app(scope | {SCOPE_KEY: True, owners.SCOPE_KEY: owner, "state": state}, receive, send)
    except Exception:
        if not heard:
            raise
        logger.exception("A line of a batch has failed.")  # Starlette has answered 500, and raises again for the log
    headers = Headers(raw=heard[0]["headers"])
    response = {"status_code": heard[0]["status"], "request_id": headers.get("x-request-id")}
    if ignored := headers.get("x-ferrule-ignored-fields"):
        response["ignored_fields"] = ignored.split(", ")
    return response | {"body": json.loads(b"".join(message["body"] for message in heard[1:]))}


def was_aborted(reply: Json) -> bool:
    reasons = [choice.get("finish_reason") for choice in reply.get("choices", ())]
    return "abort" in reasons or reply.get("status") == "cancelled"


def usage_in(reply: Json) -> Usage:
    usage = reply.get("usage") or {}
    read, written = (
        ("input_tokens", "output_tokens") if "input_tokens" in usage else ("prompt_tokens", "completion_tokens")
    )
    return Usage(
        usage.get(read) or 0,
        (usage.get(f"{read}_details") or {}).get("cached_tokens", 0),
        usage.get(written) or 0,
        (usage.get(f"{written}_details") or {}).get("reasoning_tokens", 0),
    )
