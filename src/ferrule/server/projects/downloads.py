"""A project's records, examples and fitted folder, as files that the commands read and write too."""

from __future__ import annotations

import codecs
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from starlette.applications import Starlette

from ferrule.batch.columns import Columns
from ferrule.batch.results import Csv, JsonLines
from ferrule.batch.workbook import write_workbook
from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.extraction.folder import Tuned, new_manifest
from ferrule.server.extraction.requests import Handover
from ferrule.server.projects.model import File, Project, Row
from ferrule.server.projects.progress import Measure, latest_run
from ferrule.server.projects.runs import answers, examples_in
from ferrule.server.projects.views import evidence_of, status_of

_MARKS = ["text", "checked", "review", "confidence"]


def write_records(
    kind: str, project: Project, rows: list[Row], files: dict[int, File], measured: Measure, out: IO[bytes]
) -> None:
    results = (_result(row, project, files[row.file], measured) for row in rows)
    kept = list(dict.fromkeys(name for row in rows for name in row.kept))
    columns = Columns({"properties": dict.fromkeys(project.names)}, kept, _MARKS)
    if kind == "xlsx":
        write_workbook(columns, results, out)
    elif kind == "csv":
        out.write(codecs.BOM_UTF8 + (form := Csv(columns)).header)  # without which Excel takes it for another encoding
        out.writelines(map(form.encode, results))
    else:
        _write_lines(results, out)


def write_examples(project: Project, rows: list[Row], out: IO[bytes]) -> None:
    if not (examples := examples_in(project, rows)):
        raise Refusal(None, "There are no examples yet; check a row first.")
    _write_lines((_example(row, data) for row, data in examples), out)


async def write_folder(app: Starlette, owner: str, project: Project, measured: Measure, out: IO[bytes]) -> None:
    """The extractor of the latest run, with the bound that its sample gives."""
    service, run = app.state.service, project.run
    if not (run and run.examples and latest_run(project) > 0):
        raise Refusal(None, "Nothing has been learnt for these fields yet; check some rows, and extract again.")
    if run.model not in ("", service.settings.name):
        raise Refusal(None, f"A folder cannot hold {run.model}; extract with {service.settings.name} first.")
    await answers(app, owner, run, [run.examples[0]["text"]], handover := Handover())
    pipeline = handover.pipeline
    assert pipeline
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder, zipfile.ZipFile(out, "w") as archive:
        tuned = Tuned(Path(folder), new_manifest(pipeline.task, pipeline.fitted, service.settings))
        has_bound = measured.check and measured.check.bound.threshold is not None
        await tuned.with_check(measured.check if has_bound else None).write(service, pipeline.encoders)
        for path in tuned.folder.iterdir():
            archive.write(path, f"tuned/{path.name}")


def _example(row: Row, data: Json) -> Json:
    """Labels that came from a model keep saying so."""
    labeller = {"labelled_by": row.kept["labelled_by"]} if row.kept.get("labelled_by") else {}
    return {"text": row.text, "data": data, "input": row.kept} | labeller


def _result(row: Row, project: Project, file: File, measured: Measure) -> Json:
    values, is_checked = row.values(project), row.is_checked(project)
    return {
        "row": row.number,
        "status": status_of(row, project),
        "input": row.kept,
        "data": project.record_of(values) if values else None,
        "checked": is_checked,
        "review": not (is_checked or measured.accepts(row, project)),
        "confidence": row.record.confidence if row.record and not row.labels else None,
        "fields": evidence_of(row, project, file),
        "text": row.text,
    }


def _write_lines(lines: Iterable[Json], out: IO[bytes]) -> None:
    out.writelines(map(JsonLines().encode, lines))
