"""OpenAI's lists: the query that asks for a page, and the page."""

from __future__ import annotations

from collections.abc import Collection

from starlette.requests import Request
from starlette.responses import Response

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.storage.pages import Page
from ferrule.server.wire import json_response


def page_asked_for(request: Request, usual_limit: int, most: int, filters: Collection[str] = ()) -> Page:
    query = request.query_params
    if unknown := [name for name in query if name not in ("limit", "order", "after", *filters)]:
        raise Refusal(unknown[0], "is not supported on this route")
    limit, order = query.get("limit", str(usual_limit)), query.get("order", "desc")
    if not (limit.isdecimal() and len(limit) < 10 and 1 <= int(limit) <= most):
        raise Refusal("limit", f"should be from 1 to {most}, but is {brief(limit)}")
    if order not in ("asc", "desc"):
        raise Refusal("order", f"should be 'asc' or 'desc', but is {brief(order)}")
    return Page(int(limit), query.get("after") or None, order == "asc")


def page_response(entries: list[Json], page: Page) -> Response:
    data = entries[: page.limit]
    ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
    return json_response({"object": "list", "data": data, **ends, "has_more": len(entries) > page.limit})
