"""The routes behind the Extract view. Unlike the page's files, they need the API key."""

from __future__ import annotations

import asyncio
import importlib
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule.server.sites import require_right_to_data

PROJECTS_PATH = "/playground/projects"
_HANDLERS = {
    ("GET", ""): "list_projects",
    ("POST", ""): "import_project",
    ("GET", "/{project}"): "show_project",
    ("PATCH", "/{project}"): "change_project",
    ("DELETE", "/{project}"): "delete_project",
    ("POST", "/{project}/files"): "add_file",
    ("POST", "/{project}/texts"): "add_texts",
    ("DELETE", "/{project}/files/{file:int}"): "remove_file",
    ("POST", "/{project}/run"): "start_run",
    ("DELETE", "/{project}/run"): "stop_run",
    ("POST", "/{project}/next/{queue}"): "next_row",
    ("GET", "/{project}/rows"): "list_rows",
    ("GET", "/{project}/rows/{row:int}"): "show_row",
    ("PATCH", "/{project}/rows/{row:int}"): "correct_row",
    ("GET", "/{project}/rows/{row:int}/pages/{page:int}"): "show_page",
    ("GET", "/{project}/downloads/{kind}"): "download",
}


async def _handle(name: str, request: Request) -> Response:
    """The handlers bring all of `extraction/`, which a server's start need not wait for."""
    require_right_to_data(request)
    handlers = await asyncio.to_thread(importlib.import_module, "ferrule.server.projects.handlers")
    response: Response = await getattr(handlers, name)(request)
    response.headers["cache-control"] = "no-store"
    return response


PROJECTS = [
    Route(PROJECTS_PATH + path, partial(_handle, name), methods=[method], include_in_schema=False)
    for (method, path), name in _HANDLERS.items()
]
