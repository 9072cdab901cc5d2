"""The page at `/`. Its files hold no secret, so they need no key; its requests do."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from ferrule.batch import report

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


async def _file(path: Path, request: Request) -> Response:
    return FileResponse(path, media_type=_TYPES[path.suffix], headers=_HEADERS)


ROUTES = [
    Route("/" if path.suffix == ".html" else f"/playground/{path.name}", partial(_file, path), include_in_schema=False)
    for path in sorted([*Path(__file__).parent.iterdir(), *Path(report.__file__).parent.glob("record.*")])
    if path.suffix in _TYPES
]
