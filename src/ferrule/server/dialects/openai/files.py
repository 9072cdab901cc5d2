"""/v1/files"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Annotated, BinaryIO, ClassVar, Literal
from urllib.parse import quote

from pydantic import Field, SkipValidation
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ferrule.core.errors import NotFound, Refusal, brief
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.server.body import Body, Sent
from ferrule.server.dialects.openai.listing import page_asked_for, page_response
from ferrule.server.sites import stored_data
from ferrule.server.storage import files, results
from ferrule.server.storage.folder import DataFolder
from ferrule.server.storage.pages import rows_of
from ferrule.server.wire import TooLarge, json_response

MAX_UPLOAD_BYTES = 200 << 20
_NAME_CHARACTERS = 255


class ExpiresAfter(Checked):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=1, lt=2**40)]


class UploadBody(Body):
    media_type: ClassVar[str] = "multipart/form-data"

    file: SkipValidation[bytes]
    purpose: Literal["batch"]
    expires_after: ExpiresAfter | None = None


async def upload(request: Request) -> Response:
    folder, owner = stored_data(request)
    await folder.run(DataFolder.require_room)
    form = await _read_form(request, folder)
    try:
        body, file = UploadBody.read(_fields_of(form)), form["file"]
        if not isinstance(file, UploadFile):
            raise Refusal("file", "should be an uploaded file, but is text")
        file_id, name, size = files.new_file_id(), (file.filename or "")[:_NAME_CHARACTERS], file.size or 0
        await folder.run(DataFolder.require_room, upload_bytes=size)
        with files.removed_on_failure(folder, file_id):
            await asyncio.to_thread(files.write_upload, folder, file_id, file.file)
            seconds = body.expires_after.seconds if body.expires_after else None
            row = await folder.run(files.add_upload, owner, file_id, name, size, seconds)
    finally:
        await form.close()
    return json_response(_card(row), headers=body.sent.ignored_header())


async def list_files(request: Request) -> Response:
    (folder, owner), page = stored_data(request), page_asked_for(request, 10_000, 10_000, ["purpose"])
    rows = await folder.run(rows_of, owner, "files", page, request.query_params.get("purpose"))
    return page_response([_card(row) for row in rows], page)


async def retrieve(request: Request) -> Response:
    folder, owner = stored_data(request)
    return json_response(_card(await folder.run(files.find, owner, request.path_params["file_id"])))


async def delete(request: Request) -> Response:
    folder, owner = stored_data(request)
    await folder.run_steps(files.delete, owner, file_id := request.path_params["file_id"])
    return json_response({"id": file_id, "object": "file", "deleted": True})


async def download(request: Request) -> Response:
    folder, owner = stored_data(request)
    row = await folder.run(files.find, owner, request.path_params["file_id"])
    is_upload = row["purpose"] == files.UPLOAD
    pieces = _pieces(await folder.run(files.open_upload, row)) if is_upload else _results(folder, row)
    headers = {
        "content-length": str(row["bytes"]),
        "content-disposition": f"attachment; filename*=UTF-8''{quote(row['filename'], safe='')}",
        "x-content-type-options": "nosniff",
    }
    return StreamingResponse(pieces, headers=headers, media_type="application/octet-stream")


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while piece := await asyncio.to_thread(file.read, results.PIECE_BYTES):
            yield piece


async def _results(folder: DataFolder, row: Json) -> AsyncIterator[bytes]:
    line, missing = 0, row["bytes"]
    while missing:
        line, piece = await folder.run(results.after, row["id"], line)
        if not piece:  # the connection then closes short of its length
            raise NotFound("file_id", "was deleted while it was being sent")
        missing -= len(piece)
        yield piece


async def _read_form(request: Request, folder: DataFolder) -> FormData:
    too_large = TooLarge("file", f"is larger than the limit of {MAX_UPLOAD_BYTES} bytes; split it")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(None, "The body should be multipart/form-data, with a file and a purpose.")

    async def limited() -> AsyncGenerator[bytes]:
        size = 0
        async for piece in request.stream():
            if (size := size + len(piece)) > MAX_UPLOAD_BYTES:
                raise too_large
            yield piece

    try:
        with folder.explaining_failures():  # the parser spools to disk
            return await MultiPartParser(request.headers, limited(), max_files=1, max_fields=16).parse()
    except Refusal:
        raise
    except (MultiPartException, ValueError) as error:
        raise Refusal(None, f"The body is not a valid form: {brief(str(error), 200)}") from None


def _fields_of(form: FormData) -> Sent:
    fields: Json = dict(form)
    expiry = {key: fields.pop(name) for key in ExpiresAfter.model_fields if (name := f"expires_after[{key}]") in fields}
    with suppress(KeyError, TypeError, ValueError):  # the body's type refuses what is not a number
        expiry["seconds"] = int(expiry["seconds"])
    return Sent(fields | ({"expires_after": expiry} if expiry else {}))


def _card(row: Json) -> Json:
    return {name: value for name, value in row.items() if name != "owner"} | {"object": "file", "status": "processed"}
