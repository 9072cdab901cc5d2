"""A body of multipart/form-data that is small enough to hold."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import suppress

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.wire import parse_body

_MOST_FIELDS = 64


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def parse_form(
    request: Request,
    raw: bytearray,
    texts: Collection[str],
    most_files: int,
    is_file: Callable[[str], bool] = "file".__eq__,
) -> tuple[Json, list[tuple[str, bytes]]]:
    """Its fields, as JSON but for `texts`; and the name and content of each file."""

    async def whole() -> AsyncGenerator[bytes]:
        yield bytes(raw)

    parser = MultiPartParser(
        request.headers, whole(), max_files=most_files, max_fields=_MOST_FIELDS, max_part_size=len(raw)
    )
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal(None, f"The body is not a valid form: {error}") from None
    fields, files = Json(), []
    try:
        for key, value in form.multi_items():
            name = key.removesuffix("[]")
            if isinstance(value, UploadFile) and is_file(name):
                files.append((value.filename or "The file", await value.read()))
                continue
            text = value if isinstance(value, str) else (await value.read()).decode("utf-8-sig", "replace")
            fields[name] = text if name in texts else _parsed(text)
    finally:
        await form.close()
    return fields, files


def _parsed(text: str) -> object:
    """Under the rules of any body. Python's clients write a boolean with a capital."""
    with suppress(Refusal):
        return parse_body(bytearray(b'{"":%b}' % (text.lower() if text in ("True", "False") else text).encode()))[""]
    return text
