"""Puts stored items in place of `previous_response_id` and of each `item_reference`."""

from __future__ import annotations

from typing import Any

from starlette.requests import Request

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.body import without_nulls
from ferrule.server.dialects.openai.responses_body import input_items
from ferrule.server.sites import stored_data
from ferrule.server.storage import responses
from ferrule.server.wire import MAX_BODY_BYTES, TooLarge, to_json


async def with_history(request: Request, content: Json) -> Json:
    """The body as it would be without stored state, which is also how the request log has it."""
    previous, given = content.get("previous_response_id"), content.get("input")
    references = [item.get("id") for item in given if _is_reference(item)] if isinstance(given, list) else []
    if previous is None and not references:
        return content
    param = "input" if previous is None else "previous_response_id"
    folder, owner = stored_data(request)
    if not folder.is_on:
        raise Refusal(param, "needs stored responses, but this server runs with --no-store; send store: false")
    if not isinstance(previous, str | None):
        raise Refusal(param, f"should be text, but is {brief(previous)}")
    if not all(isinstance(each, str) for each in references):
        raise Refusal("input", "has an item_reference without an id")
    earlier: list[Any] = [] if previous is None else await folder.run(responses.conversation, owner, previous)
    found = iter(await folder.run(responses.items, owner, references))
    items = earlier + [next(found) if _is_reference(item) else item for item in input_items(given or [])]
    request.state.body_bytes = size = len(to_json(items))
    if size > MAX_BODY_BYTES:
        raise TooLarge(param, f"makes the conversation larger than the limit of {MAX_BODY_BYTES} bytes")
    return {name: value for name, value in content.items() if name != "previous_response_id"} | {"input": items}


def _is_reference(item: object) -> bool:
    """Its type may be left out."""
    return isinstance(item, dict) and (item.get("type") == "item_reference" or without_nulls(item).keys() == {"id"})
