"""Rows as the page shows them, which is as a report does."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from ferrule.batch.report.cards import Card, MarkedPage, Passage, card_field, highlighted, marked_pages, shown
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.server.projects import store
from ferrule.server.projects.model import File, Project, Row
from ferrule.server.projects.progress import Measure, latest_run, measure
from ferrule.server.projects.runs import content_of
from ferrule.server.storage.folder import DataFolder
from ferrule.server.wire import to_json

_PAGE_SIZE = 25
_ORDERS = {"given": "number", "rising": "is_checked, confidence IS NULL, confidence, number"}
_ACCEPTED = "(run = :run AND NOT is_labelled AND coalesce(confidence >= :threshold, false))"
_FILTERS = {
    "all": "true",
    "review": f"NOT is_checked AND NOT {_ACCEPTED}",
    "accepted": _ACCEPTED,
    "checked": "is_checked",
    "sample": "is_sampled",
}
_SEARCHED = " || ".join(f"coalesce(json_extract(row, '$.{each}'), '')" for each in ("text", "kept"))


def status_of(row: Row, project: Project) -> str:
    """It is "ok" only if its values are a whole record for today's fields."""
    if row.fault:
        return row.fault
    if row.labels and all(name in row.labels for name in project.names):
        return "ok"
    if not row.record:
        return "not extracted yet"
    if row.record.made_for != project.question.digest:
        return "the fields have changed since it was extracted"
    return row.record.error or "ok"


def evidence_of(row: Row, project: Project, file: File) -> dict[str, Json]:
    """For each field its spans and boxes, and a confidence if the value is the model's."""
    evidence, content = {}, content_of(row, file)
    extracted = row.record.fields if row.record else {}
    for name in project.names:
        if name in row.labels or name in extracted:
            spans = row.labels[name].spans if name in row.labels else extracted[name].spans
            boxes = [vars(box) for span in spans for box in content.boxes(*span)] if file.words else []
            confidence = None if name in row.labels else extracted[name].confidence
            evidence[name] = {"confidence": confidence, "spans": spans} | ({"boxes": boxes} if boxes else {})
    return evidence


def digest_of(row: Row, project: Project) -> str:
    return hashlib.sha256(to_json(row.values(project))).hexdigest()[:16]


def card_of(row: Row, project: Project, file: File, measured: Measure) -> Json:
    evidence, status, is_checked = evidence_of(row, project, file), status_of(row, project), row.is_checked(project)
    unanswered = [name for name in project.names if name not in row.labels] if row.labels else []
    tags = {
        "checked": is_checked,
        "accepted": measured.accepts(row, project),
        "random sample": row.is_sampled,
        "corrected, not ticked": row.labels and not row.is_ticked,
        f"still to check: {', '.join(unanswered)}": row.is_ticked and unanswered,
    }
    warnings = row.record.warnings if row.record and not is_checked else []
    faults = ([] if status == "ok" or not (row.record or row.fault) else [status]) + warnings
    card = Card(
        title=f"Row {row.number}",
        note=", ".join(f"{name}: {shown(value)}" for name, value in row.kept.items())[:300] or row.place,
        confidence=row.record.confidence if row.record and not row.labels else None,
        tags=[tag for tag, applies in tags.items() if applies],
        error="\n".join(each[:1].upper() + each[1:] for each in faults) or None,
        passages=[Passage(caption="", parts=highlighted(row.text, {n: each["spans"] for n, each in evidence.items()}))],
        pages=marked_pages(evidence) or [MarkedPage(number=1, boxes=[])] * bool(file.words),
        fields=[
            card_field(name, value, evidence.get(name, {}).get("confidence"))
            for name, value in row.values(project).items()
        ],
    )
    own = {"number": row.number, "is_checked": is_checked, "has_text": not row.fault, "digest": digest_of(row, project)}
    return dict(card) | own


def page_of_cards(folder: DataFolder, project_id: str, project: Project, query: Mapping[str, str]) -> Json:
    order, show, start = query.get("order", "given"), query.get("show", "all"), query.get("start", "0")
    if order not in _ORDERS or show not in _FILTERS or not (start.isdecimal() and len(start) < 10):
        raise Refusal(None, f"No page of rows goes by {brief(dict(query))}.")
    measured, sought = measure(folder, project_id, project), query.get("search", "")
    where = f"project_id = :id AND {_FILTERS[show]}" + f" AND instr(lower({_SEARCHED}), lower(:sought))" * bool(sought)
    values = {"id": project_id, "run": latest_run(project), "threshold": measured.threshold, "sought": sought}
    found = folder.db.execute(f"SELECT number FROM project_rows WHERE {where} ORDER BY {_ORDERS[order]}", values)
    numbers = [each[0] for each in found]
    first = min(int(start), max(0, len(numbers) - 1) // _PAGE_SIZE * _PAGE_SIZE)
    rows = [
        row for n in numbers[first : first + _PAGE_SIZE] for row in store.rows(folder, project_id, "number = ?", [n])
    ]
    cards = [card_of(row, project, store.file(folder, row.file), measured) for row in rows]
    return {"cards": cards, "start": first, "count": len(numbers), "page_size": _PAGE_SIZE}
