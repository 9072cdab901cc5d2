"""How far a project has come: its counts, how often its run is right, and which row to check next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import UNLIKE, Bound, Check, CheckedRow
from ferrule.extraction.evaluation.precision.thresholds import RISK, highest_share
from ferrule.extraction.evaluation.scores import mark
from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Outcome
from ferrule.server.projects import store
from ferrule.server.projects.model import Project, Row
from ferrule.server.projects.runs import WAITING
from ferrule.server.storage.folder import DataFolder

_SAMPLED, _UNCHECKED = "is_sampled AND is_checked AND run = ?", "NOT is_checked AND length > 0"
# A person stops checking once the bound passes, so it is tested only at these sizes, which share the risk.
TESTED_SIZES = (60, 120, 240, 480, 960)
_NEW_TEXT = "digest NOT IN (SELECT digest FROM project_rows WHERE project_id = ? AND ({}))"


@dataclass(frozen=True)
class Measure:
    check: Check | None = None
    threshold: float = math.inf  # the least confidence of a row that is accepted
    statement: str = ""
    sample: Sequence[CheckedRow] = ()  # all of it; the check has only its first rows

    def accepts(self, row: Row, project: Project) -> bool:
        is_latest = project.run is not None and row.run == project.run.number
        return is_latest and not row.is_labelled and row.confidence is not None and row.confidence >= self.threshold


def latest_run(project: Project) -> int:
    """The number of the run whose records count. It is -1 if there is none."""
    return project.run.number if project.run and project.run.question.digest == project.question.digest else -1


def measure(folder: DataFolder, project_id: str, project: Project) -> Measure:
    if not (rows := store.rows(folder, project_id, f"{_SAMPLED} ORDER BY digest", [latest_run(project)])):
        return Measure()
    sample = [_verdict(row, project) for row in rows]
    check, bound = tested(sample, project.precision)
    query = f"SELECT confidence, length FROM project_rows WHERE project_id = ? AND run = ? AND {_UNCHECKED}"
    others = folder.db.execute(query, [project_id, latest_run(project)]).fetchall()
    if not check.is_like([each[0] for each in others], [each[1] for each in others]):
        return Measure(check, statement=UNLIKE, sample=sample)
    return Measure(check, bound.review_below, str(bound), sample)


def tested(sample: Sequence[CheckedRow], precision: float) -> tuple[Check, Bound]:
    """At the largest of the sizes that the sample has reached. `sample` is in the order of drawing."""
    size = max((each for each in TESTED_SIZES if each <= len(sample)), default=0)
    check = Check(precision=precision, rows=tuple(sample[:size]), risk=RISK / len(TESTED_SIZES))
    wanted = size + (check.bound.more_labels or math.inf)
    more = next((each - len(sample) for each in TESTED_SIZES if each >= wanted), None)
    return check, replace(check.bound, more_labels=more or check.bound.more_labels)


def progress(folder: DataFolder, project_id: str, project: Project) -> Json:
    measured, run = measure(folder, project_id, project), latest_run(project)
    sums = f"total(is_checked), total(is_sampled AND is_checked), total({WAITING}), total(length = 0)"
    accepted = "total(run = ? AND NOT is_labelled AND confidence >= ?)"
    query = f"SELECT count(*), {sums}, {accepted} FROM project_rows WHERE project_id = ?"
    found = folder.db.execute(query, [run if run > 0 else math.inf, run, measured.threshold, project_id]).fetchone()
    counts = dict(
        zip(("rows", "checked", "sampled", "waiting", "unreadable", "accepted"), map(int, found), strict=True)
    )
    if not measured.check:
        return {"counts": counts, "sample": None}
    size, right = len(measured.sample), sum(row.verdict == "right" for row in measured.sample)
    least, most = 1 - highest_share(size - right, size, RISK / 2), highest_share(right, size, RISK / 2)
    sample = {"size": size, "right": right, "least": least, "most": most, "statement": measured.statement}
    return {"counts": counts, "sample": sample}


def suggested(folder: DataFolder, project_id: str) -> list[Row]:
    """One that lacks only a new field, or else the one of which the extractor is least sure. None repeats a text."""
    order = "is_labelled DESC, confidence IS NULL, confidence, number"
    where = f"{_UNCHECKED} AND {_NEW_TEXT.format('is_checked OR is_sampled')} ORDER BY {order} LIMIT 1"
    return store.rows(folder, project_id, where, [project_id])


def drawn(folder: DataFolder, project_id: str) -> list[Row]:
    """A row that was drawn comes again until it is checked, since skipping hard ones would flatter the extractor."""
    where = f"length > 0 AND {_NEW_TEXT.format('is_labelled')} ORDER BY digest LIMIT 1"  # a hash, so at random
    waiting = store.rows(folder, project_id, "is_sampled AND NOT is_checked ORDER BY number LIMIT 1")
    return waiting or store.rows(folder, project_id, where, [project_id])


def _verdict(row: Row, project: Project) -> CheckedRow:
    assert row.record and row.confidence is not None
    label = Example(row.place, row.text, project.record_of(row.labelled))
    is_right = mark(label, Outcome(data=row.record.data, error=row.record.error)).is_right
    return CheckedRow(row.confidence, "right" if is_right else "wrong", len(row.text))
