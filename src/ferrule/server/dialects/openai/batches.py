"""/v1/batches"""

from __future__ import annotations

import json
from typing import Annotated, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from ferrule.core.errors import Refusal
from ferrule.core.params import expecting
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.dialects.openai.files import ExpiresAfter
from ferrule.server.dialects.openai.listing import page_asked_for, page_response
from ferrule.server.sites import stored_data
from ferrule.server.storage import batches
from ferrule.server.storage.pages import rows_of
from ferrule.server.wire import json_response

_Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]
_Hours = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,5}h$"), expecting("a number of hours, such as '24h'")]
_SHOWN = ["id", "model", "endpoint", "input_file_id", "completion_window", "status", "created_at", "in_progress_at"]


class BatchBody(Body):
    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings"]
    completion_window: _Hours = "24h"
    metadata: Annotated[_Metadata, Field(max_length=16)] | None = None
    output_expires_after: ExpiresAfter | None = None


async def create(request: Request, body: BatchBody) -> Response:
    fields = {
        "input_file_id": body.input_file_id,
        "endpoint": body.endpoint,
        "completion_window": body.completion_window,
        "metadata": json.dumps(body.metadata),
        "output_seconds": body.output_expires_after and body.output_expires_after.seconds,
    }
    folder, owner = stored_data(request)
    row = await folder.run(batches.add, owner, fields, 3600 * int(body.completion_window[:-1]))
    request.app.state.batch_worker.wake()
    return json_response(_card(request, row))


async def list_batches(request: Request) -> Response:
    (folder, owner), page = stored_data(request), page_asked_for(request, 20, 100)
    rows = await folder.run(rows_of, owner, "batches", page, None)
    return page_response([_card(request, row) for row in rows], page)


async def retrieve(request: Request) -> Response:
    folder, owner = stored_data(request)
    return json_response(_card(request, await folder.run(batches.find, owner, request.path_params["batch_id"])))


async def cancel(request: Request) -> Response:
    (folder, owner), batch_id = stored_data(request), request.path_params["batch_id"]
    await folder.run(batches.find, owner, batch_id)
    await folder.run_steps(batches.end, batch_id, "cancelled")
    row = await folder.run(batches.find, owner, batch_id)
    if row["status"] != "cancelled":
        raise Refusal("batch_id", f"cannot be cancelled, since its status is {row['status']}")
    return json_response(_card(request, row))


def _card(request: Request, row: Json) -> Json:
    status, ended_at = row["status"], row["ended_at"]
    return {name: row[name] for name in _SHOWN} | {
        "object": "batch",
        "metadata": json.loads(row["metadata"]),
        "errors": _errors(request, row),
        "output_file_id": row["output_file_id"] if ended_at and row["completed"] else None,
        "error_file_id": row["error_file_id"] if ended_at and row["failed"] else None,
        "expires_at": row["due_at"],
        **{f"{end}_at": ended_at if status == end else None for end in ("completed", "failed", "expired", "cancelled")},
        "finalizing_at": ended_at if status == "completed" else None,
        "cancelling_at": ended_at if status == "cancelled" else None,
        "request_counts": {name: row[name] for name in ("total", "completed", "failed")},
        "usage": {
            "input_tokens": row["input_tokens"],
            "input_tokens_details": {"cached_tokens": row["cached_tokens"]},
            "output_tokens": row["output_tokens"],
            "output_tokens_details": {"reasoning_tokens": row["reasoning_tokens"]},
            "total_tokens": row["input_tokens"] + row["output_tokens"],
        },
    }


def _errors(request: Request, row: Json) -> Json | None:
    state = request.app.state
    if row["ended_at"]:
        code, message = "invalid_file", row["failure"]
    elif row["model"] != state.data_folder.model:
        code, message = "held_up", f"Only a server of the model {row['model']!r} works on this batch."
    else:
        code, message = "held_up", state.batch_worker.trouble
    return (
        {"object": "list", "data": [{"code": code, "message": message, "param": None, "line": None}]}
        if message
        else None
    )
