"""A run: the extractor learns from the checked rows, and then gives every other row its record."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from starlette.applications import Starlette

from ferrule.core.concurrency import unless
from ferrule.core.errors import Refusal, Unavailable
from ferrule.core.types import Json
from ferrule.readers.documents.content import WORD, Content, DocumentFile
from ferrule.server.batching.asking import ask
from ferrule.server.extraction.body import MAX_CHARACTERS, MAX_EXAMPLES
from ferrule.server.extraction.requests import Handover
from ferrule.server.extraction.route import requests_of
from ferrule.server.projects import store
from ferrule.server.projects.labelling import schema_of
from ferrule.server.projects.model import Extracted, File, Project, Row, Run
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import to_json

_FEWEST_AT_ONCE, _MOST_AT_ONCE, _CHARACTERS_AT_ONCE = 8, 256, 200_000
_QUICK_SECONDS, _LOOK_SECONDS = 0.5, 0.5
_MOST_NOTICES = 20
# A checked row needs no record, unless it is one of those that the extractor is measured on.
WAITING = "run < ? AND length > 0 AND (NOT is_checked OR is_sampled)"


def examples_in(project: Project, rows: Sequence[Row]) -> list[tuple[Row, Json]]:
    """All have the same fields, since a missing one would teach that it is empty: those that give the most labels."""
    ticked = [row for row in rows if row.is_ticked and row.labels]
    if not (counts := Counter(frozenset(row.labels) for row in ticked)):
        return []
    names = max(counts, key=lambda own: len(own) * sum(n for each, n in counts.items() if own <= each))
    return [
        (row, project.record_of({name: value for name, value in row.labelled.items() if name in names}))
        for row in ticked
        if names <= row.labels.keys()
    ]


def planned(app: Starlette, project: Project, labelled: Sequence[Row], model: str) -> Run:
    """The latest run, if nothing has changed for it."""
    schema, tuned = schema_of(project.question), app.state.tuned
    run = Run(number=project.run.number if project.run else 0, question=project.question, model=model)
    if tuned and model == tuned.name and schema != tuned.task.schema:
        raise Refusal(None, f"{model} was tuned for other fields; choose another model, or start a project with it.")
    if not (tuned and model == tuned.name):
        run.examples, run.notices = _lessons(project, labelled)
    if (last := project.run) and (last.question, last.model, last.examples) == (run.question, model, run.examples):
        return last.model_copy(update={"error": None})
    return run.model_copy(update={"number": run.number + 1})


def _lessons(project: Project, labelled: Sequence[Row]) -> tuple[list[Json], list[str]]:
    kept_apart = {row.digest for row in labelled if row.is_sampled}
    rows = [row for row in labelled if row.digest not in kept_apart]
    teachable = [row for row in rows if all(label.teaches for label in row.labels.values())]
    examples, size, notices = [], 0, []
    for row, data in (found := examples_in(project, teachable))[:MAX_EXAMPLES]:
        if (size := size + len(row.text)) <= MAX_CHARACTERS:
            examples.append({"text": row.text, "data": data})
    if count := len(rows) - len(teachable):
        why = "a value is not in the text as it was read, or has two readings there, which a locale would settle"
        notices.append(f"Of the checked rows, {count} cannot be learnt from: {why}.")
    if len(examples) < len(found):
        notices.append(f"It learns from the first {len(examples)} checked rows; `ferrule tune` takes more.")
    return examples, notices


async def go_on(app: Starlette, project_id: str, owner: str) -> None:
    """Until the run ends or is stopped. Each few records are stored as they come."""
    folder, at_once = app.state.project_folder, _FEWEST_AT_ONCE

    async def stopped(run: Run) -> None:
        while (
            now := await folder.run(store.opened, project_id, owner)
        ).is_running and now.project.run.number == run.number:
            await asyncio.sleep(_LOOK_SECONDS)

    while app.state.service.healthy:
        try:
            opened = await folder.run(store.opened, project_id, owner)
            if not (opened.is_running and (run := opened.project.run)):
                return
            rows, began = await folder.run(_waiting, project_id, run, at_once), asyncio.get_running_loop().time()
            notices = await unless(stopped(run), _extract(app, project_id, owner, run, rows)) if rows else []
        except store.Missing:  # the project, or one of its files
            return
        except Unavailable:  # the queue is full, or the server is stopping
            await asyncio.sleep(_LOOK_SECONDS)
            continue
        except Refusal as why:
            rows, notices, run.error = [], [], str(why)
        is_quick = asyncio.get_running_loop().time() - began < _QUICK_SECONDS
        at_once = min(at_once * 2, _MOST_AT_ONCE) if is_quick else max(at_once // 2, _FEWEST_AT_ONCE)
        news = [each for each in notices or () if each not in run.notices][: max(0, _MOST_NOTICES - len(run.notices))]
        if news or not rows:
            opened.is_running, run.notices = bool(rows), run.notices + news
            with suppress(store.Changed):  # then the next round finds the same
                await folder.run(store.save, opened)


async def answers(app: Starlette, owner: str, run: Run, texts: Sequence[str], handover: Handover) -> Json:
    question = run.question
    body = {"model": run.model or None, "texts": texts, "schema": schema_of(question), "examples": run.examples}
    body |= {"instructions": question.instructions or None, "locale": question.locale or None}
    response = await ask(app, "/v1/extract", to_json(body), owner, handover=handover)
    reply: Json = response["body"]
    if response["status_code"] != 200:
        message = reply["error"]["message"]
        raise Unavailable(message) if response["status_code"] in (429, 503) else Refusal(None, message)
    return reply


def content_of(row: Row, file: File) -> Content:
    return Content(row.text, np.frombuffer(file.words or b"", WORD))


async def _extract(app: Starlette, project_id: str, owner: str, run: Run, rows: Sequence[Row]) -> list[str]:
    """Gives the warnings."""
    folder, shown_pages, documents = app.state.project_folder, app.state.service.settings.show_pages, []
    files = {each: await folder.run(store.file, each, bool(shown_pages)) for each in {row.file for row in rows}}
    for row in rows:
        documents.append(content_of(row, file := files[row.file]))
        if file.document:
            uploads, pages = (await requests_of(app)).uploads, range(1, shown_pages + 1)
            pictures = await uploads.pictures(DocumentFile(file.name, file.document), pages, owner)
            documents[-1] = replace(documents[-1], pictures=list(pictures.values()))
    reply = await answers(app, owner, run, [row.text for row in rows], Handover(documents))
    if not app.state.service.healthy:  # so a row's error may not be its own
        raise Unavailable("The server is stopping.")
    for row, record in zip(rows, reply["records"], strict=True):
        row.run, row.record = run.number, Extracted(**record, made_for=run.question.digest)
    await folder.run(store.save_records, project_id, owner, rows)
    return list(reply["warnings"])


def _waiting(folder: DataFolder, project_id: str, run: Run, count: int) -> list[Row]:
    """The sample comes first, so that a person soon sees how good the run is."""
    query = f"SELECT number, length FROM project_rows WHERE project_id = ? AND {WAITING}"
    found = folder.db.execute(f"{query} ORDER BY is_sampled DESC, number LIMIT ?", [project_id, run.number, count])
    numbers, size = [], 0
    for number, length in found.fetchall():
        if (size := size + length) <= _CHARACTERS_AT_ONCE:
            numbers.append(number)
    return store.rows(folder, project_id, f"number IN ({', '.join('?' * len(numbers))})", numbers)
