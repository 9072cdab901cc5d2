"""What each of the routes does."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import IO, Annotated, TypeVar

from pydantic import Field
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ferrule.constraints.schema.mistakes import mistakes_in_words
from ferrule.core.errors import Refusal, brief
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.readers.documents.content import DocumentFile
from ferrule.server.extraction.route import requests_of
from ferrule.server.owners import owner_of
from ferrule.server.projects import archive, downloads, intake, progress, runs, store, views
from ferrule.server.projects.labelling import Conflict, Labeller, with_labeller
from ferrule.server.projects.model import File, Name, Precision, Project, Question, Row
from ferrule.server.projects.tables import is_document, read_table
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import json_response, read_bytes, read_json, unless_disconnected

T = TypeVar("T")

_TABLES_AT_ONCE = 2
_LARGEST_IMPORT = 2 << 30
_HELD_IN_MEMORY = 1 << 20


class ProjectChanges(Checked):
    name: Name | None = None
    precision: Precision | None = None
    question: Question | None = None
    was: Question | None = None  # as the page had it


class Texts(Checked):
    name: Name
    split: Name
    texts: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=store.MOST_ROWS)]


class RunOrder(Checked):
    model: str = ""


class Correction(Checked):
    shown: Json | None = None
    typed: Json | None = None  # without it, the row is unticked
    seen: str | None = None  # for a tick: the digest of the values on its card


def _folder(request: Request) -> DataFolder:
    folder: DataFolder = request.app.state.project_folder
    return folder


async def _open(request: Request) -> store.Opened:
    return await _folder(request).run(store.opened, request.path_params["project"], owner_of(request))


async def _change(request: Request, change: Callable[[store.Opened], Awaitable[T]]) -> T:
    """`change` ends in `store.save`, and is done again if another tab or replica got there first."""
    while True:
        with suppress(store.Changed):
            return await change(await _open(request))


async def _row(request: Request, opened: store.Opened) -> Row:
    number = min(request.path_params["row"], 2**53)
    if not (found := await _folder(request).run(store.rows, opened.id, "number = ?", [number])):
        raise store.Missing(None, f"Row {number} has been removed.")
    return found[0]


async def _refit(request: Request, project: Project, rows: Sequence[Row]) -> list[str]:
    """Gives the project its fields' names, and the rows the labels that fit those. Returns the schema's warnings."""

    def refit(labeller: Labeller) -> list[str]:
        project.names = list(labeller.entries)
        for row in rows:
            if row.is_labelled:
                labeller.refit(row)
        return mistakes_in_words(labeller.schema.schema)

    if project.question.record_schema.strip():
        return await with_labeller(request.app, project.question, refit)
    project.names = []
    for row in rows:
        row.set_aside, row.labels = [*row.set_aside, *row.labels.items()], {}
    return []


def _spool(request: Request) -> IO[bytes]:
    """With --no-store, it stays in memory."""
    return tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY * request.app.state.server_settings.store, prefix="ferrule-")


async def list_projects(request: Request) -> Response:
    folder = _folder(request)
    projects = await folder.run(store.listed, owner_of(request)) if folder.has_database else []
    return json_response({"projects": projects, "is_stored": request.app.state.server_settings.store})


async def import_project(request: Request) -> Response:
    """A new project is an export with little in it."""
    folder, limit = _folder(request), _LARGEST_IMPORT if request.app.state.server_settings.store else 256 << 20
    with _spool(request) as given:
        async for piece in request.stream():
            if (size := given.tell() + len(piece)) > limit:
                raise Refusal(None, f"A project of more than {limit >> 20} MB cannot be imported.")
            with folder.explaining_failures():
                given.write(piece)
        project = await asyncio.to_thread(archive.read_project, given)
        rows = (part for part in archive.read_parts(given) if isinstance(part, Row))
        labelled = await asyncio.to_thread(lambda: {row.number: row for row in rows if row.is_labelled})
        await _refit(request, project, list(labelled.values()))
        if project.run:
            await _refit(request, Project(name=project.name, question=project.run.question), [])  # which vets it
        parts = (
            labelled.get(each.number, each) if isinstance(each, Row) else each for each in archive.read_parts(given)
        )
        return json_response({"id": await folder.run(store.create, owner_of(request), project, parts, size)})


async def show_project(request: Request) -> Response:
    opened, folder = await _open(request), _folder(request)
    project, run = opened.project, opened.project.run
    trouble = request.app.state.project_worker.trouble if opened.is_running else None
    return json_response(
        project.model_dump(exclude={"run"})
        | {"is_running": opened.is_running, "files": await folder.run(store.files, opened.id)}
        | {"run": run and {"examples": len(run.examples), "notices": run.notices, "error": trouble or run.error}}
        | await folder.run(progress.progress, opened.id, project)
    )


async def change_project(request: Request) -> Response:
    body, folder = ProjectChanges(**await read_json(request)), _folder(request)

    async def change(opened: store.Opened) -> list[str]:
        project, rows = opened.project, list[Row]()
        project.name, project.precision = body.name or project.name, body.precision or project.precision
        if body.question and body.question != project.question:
            if body.was not in (None, project.question):
                raise Conflict(
                    None, "The fields were changed in another tab. Reload to see that, or edit on to replace it."
                )
            project.question, opened.is_running = body.question, False
            rows = await folder.run(store.rows, opened.id, "is_labelled")
        warnings = await _refit(request, project, rows) if body.question else []
        await folder.run(store.save, opened, rows)
        return warnings

    return json_response({"warnings": await _change(request, change)})


async def delete_project(request: Request) -> Response:
    await _folder(request).run_steps(store.delete, (await _open(request)).id)
    return json_response({})


async def remove_file(request: Request) -> Response:
    await _folder(request).run_steps(store.delete, (await _open(request)).id, min(request.path_params["file"], 2**53))
    return json_response({})


async def add_texts(request: Request) -> Response:
    body = Texts(**await read_json(request))
    return await _add(request, File(name=body.name, split=body.split), [intake.text_row(each) for each in body.texts])


async def add_file(request: Request) -> Response:
    """The body is the file. With `preview`, a table is only described."""
    project, query, content = (await _open(request)).project, request.query_params, await read_bytes(request)
    name, state = query.get("name") or "The file", request.app.state
    if not hasattr(state, "table_turns"):
        state.table_turns = asyncio.Semaphore(_TABLES_AT_ONCE)

    async def add() -> Response:
        if is_document(name, content, query):
            (found,) = await (await requests_of(request.app)).uploads.read_all(
                [(name, bytes(content))], owner_of(request)
            )
            if isinstance(found, Refusal):
                raise found
            file, row = intake.from_document(name, bytes(content), found)
            return await _add(request, file, [row])
        async with state.table_turns:
            table = await asyncio.to_thread(intake.Table, name, **await read_table(content, query))
        if query.get("preview"):
            return json_response({"preview": await asyncio.to_thread(table.preview, project)})
        if not query.get("answers"):
            return await _add(request, table.file, await asyncio.to_thread(table.plain_rows))
        read = partial(table.labelled_rows, project)
        rows = await (
            with_labeller(request.app, project.question, read) if project.names else asyncio.to_thread(read, None)
        )
        return await _add(request, table.file, rows)

    return await unless_disconnected(add(), request.receive) or Response()


async def _add(request: Request, file: File, given: list[Row]) -> Response:
    async def change(opened: store.Opened) -> list[str]:
        rows = given
        if any(row.set_aside for row in given):
            known = await _folder(request).run(store.rows, opened.id)
            rows = intake.onto_known_rows([row.model_copy() for row in given], known)
            await _refit(request, opened.project, rows)
        await _folder(request).run(store.save, opened, rows, file)
        return intake.unfitting_answers(file.name, rows)

    return json_response({"added": len(given), "notices": await _change(request, change)})


async def start_run(request: Request) -> Response:
    body, folder = RunOrder(**await read_json(request)), _folder(request)

    async def change(opened: store.Opened) -> None:
        labelled = await folder.run(store.rows, opened.id, "(is_labelled OR is_sampled) ORDER BY number")
        opened.project.run = await asyncio.to_thread(runs.planned, request.app, opened.project, labelled, body.model)
        opened.is_running = True
        await folder.run(store.save, opened)

    await _change(request, change)
    request.app.state.project_worker.wake()
    return json_response({})


async def stop_run(request: Request) -> Response:
    async def change(opened: store.Opened) -> None:
        opened.is_running = False
        await _folder(request).run(store.save, opened)

    await _change(request, change)
    return json_response({})


async def next_row(request: Request) -> Response:
    folder, is_random = _folder(request), request.path_params["queue"] == "random"

    async def change(opened: store.Opened) -> int | None:
        found = await folder.run(progress.drawn if is_random else progress.suggested, opened.id)
        if found and is_random:
            found[0].is_sampled = True
            await folder.run(store.save, opened, found)
        return found[0].number if found else None

    return json_response({"number": await _change(request, change)})


async def list_rows(request: Request) -> Response:
    opened = await _open(request)
    return json_response(
        await _folder(request).run(views.page_of_cards, opened.id, opened.project, request.query_params)
    )


async def show_row(request: Request) -> Response:
    project, row = (opened := await _open(request)).project, await _row(request, opened)
    card = views.card_of(row, project, await _folder(request).run(store.file, row.file), progress.Measure())

    def form(labeller: Labeller) -> Json:
        entries = [asdict(entry) | {"is_answered": name in row.labels} for name, entry in labeller.entries.items()]
        return {"card": card, "entries": entries, "typed": labeller.typed(row, project)}

    return json_response(await with_labeller(request.app, project.question, form))


async def correct_row(request: Request) -> Response:
    body, folder = Correction(**await read_json(request)), _folder(request)

    async def change(opened: store.Opened) -> None:
        project, row = opened.project, await _row(request, opened)
        if (typed := body.typed) is None:
            row.is_ticked = False
        elif body.seen not in (None, views.digest_of(row, project)):
            raise Conflict(None, f"Row {row.number} has just changed; look at it again.")
        else:
            is_scan = runs.content_of(row, await folder.run(store.file, row.file)).is_recognised
            correct = partial(
                Labeller.correct, row=row, project=project, shown=body.shown or {}, typed=typed, is_scan=is_scan
            )
            await with_labeller(request.app, project.question, correct)
        await folder.run(store.save, opened, [row])

    await _change(request, change)
    return json_response({})


async def show_page(request: Request) -> Response:
    row, page = await _row(request, await _open(request)), request.path_params["page"]
    file, uploads = await _folder(request).run(store.file, row.file, True), (await requests_of(request.app)).uploads
    document = file.document and DocumentFile(file.name, file.document)
    if not (document and (picture := (await uploads.pictures(document, [page], owner_of(request))).get(page))):
        raise store.Missing(None, f"{file.name} has no picture of page {page}.")
    return Response(picture, media_type="image/jpeg")


async def download(request: Request) -> Response:
    opened, folder, kind, out = await _open(request), _folder(request), request.path_params["kind"], _spool(request)
    project, measured = opened.project, await folder.run(progress.measure, opened.id, opened.project)
    try:
        if kind == "project":
            await folder.run_steps(archive.write, opened, out)
        elif kind == "folder":
            await downloads.write_folder(request.app, owner_of(request), project, measured, out)
        elif kind == "examples":
            rows = await folder.run(store.rows, opened.id, "is_labelled ORDER BY number")
            await asyncio.to_thread(downloads.write_examples, project, rows, out)
        elif kind in ("csv", "xlsx", "jsonl"):
            rows = await folder.run(store.rows, opened.id, "true ORDER BY number")
            files = {each: await folder.run(store.file, each) for each in {row.file for row in rows}}
            await asyncio.to_thread(downloads.write_records, kind, project, rows, files, measured, out)
        else:
            raise store.Missing(None, f"There is no download called {brief(kind)}.")
    except BaseException:
        out.close()
        raise
    headers = {"content-length": str(out.tell())}
    out.seek(0)
    pieces = iter(partial(out.read, _HELD_IN_MEMORY), b"")
    return StreamingResponse(pieces, 200, headers, "application/octet-stream", BackgroundTask(out.close))
