"""`ferrule extract --precision` and `--teacher`: who answers a job's rows, and which of them are accepted."""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ferrule.batch.files import beside_output
from ferrule.batch.sample import Sample
from ferrule.cli.common import engine_settings
from ferrule.cli.setups import Opened, Setup, notify
from ferrule.core.errors import StartupError
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL, USUAL_CONCURRENCY
from ferrule.extraction.cascade import cascade
from ferrule.extraction.evaluation.precision.check import UNLIKE, Bound, Check
from ferrule.extraction.folder import MANIFEST, MODEL_LABELLED, read_tuned
from ferrule.extraction.on_pages import Extract, taking_documents
from ferrule.extraction.task import Task
from ferrule.extraction.teacher import Teacher, TeacherSettings
from ferrule.library.distillation import Distillation, Plan, mark_learnt
from ferrule.readers.documents.pool import DocumentReaders
from ferrule.readers.rows import Rows

_COMPARED_ROWS = 200


@dataclass(frozen=True)
class Answering:
    extract: Extract  # it takes documents too
    review_below: float | None
    summary: str = ""  # what may be said of the accepted rows


@dataclass
class Job:
    options: argparse.Namespace
    setup: Setup
    rows: Rows
    total: int
    readers: DocumentReaders
    stack: AsyncExitStack

    async def answering(self, opened: Opened | None, teacher: Teacher | None, done: int) -> Answering:
        if teacher:
            return await self._with_teacher(opened, teacher, self.total - done)
        assert opened
        if not (check := opened.check) or self.options.review_below is not None:
            return Answering(taking_documents(opened.extract, self.readers), self.options.review_below)
        extract, bound = await self._applying(opened.extract, check)
        review_below, summary = (bound.review_below, str(bound)) if bound else (math.inf, _nothing_accepted(check))
        if review_below == math.inf:  # which a user should not wait for
            notify(summary)
        return Answering(taking_documents(extract, self.readers), review_below, summary)

    async def _with_teacher(self, opened: Opened | None, teacher: Teacher, rows_left: int) -> Answering:
        """Without an extractor, it learns one."""
        options, folder = self.options, self._folder()
        forgets_failures = options.retry_failed or options.overwrite
        self.stack.enter_context(teacher.remembering(folder / MODEL_LABELLED, forgets_failures))
        if opened and (threshold := options.review_below) is not None:
            return Answering(cascade(opened.extract, teacher, threshold, self.readers), threshold)
        if opened and opened.check and opened.check.rows:
            extract, bound = await self._applying(opened.extract, opened.check)
            if bound:
                summary = f"{bound} That does not cover the teacher's rows."
                return Answering(
                    cascade(extract, teacher, bound.review_below, self.readers), bound.review_below, summary
                )
            notify(UNLIKE)
        plan = Plan.of(self.total, options.precision, options.teacher_budget, learns=opened is None)
        if not plan.pays(options.teacher_budget, learns=opened is None):
            summary = f"There are too few rows or calls to learn and check, so only {teacher.model} answers."
            return Answering(taking_documents(teacher.extract, self.readers), math.inf, summary)
        sample = Sample(self.rows, self.total, plan.checked)
        extract = opened.extract if opened else await self._student(teacher, plan, sample, folder)
        rows = await sample.checked()
        notify(f"{teacher.model} labels {len(rows)} fresh random rows, for the check.")
        check = await teacher.check(rows, await sample.outcomes(rows, extract), plan.precision)
        if opened is None:
            read_tuned(folder).with_check(check).write_manifest()
        bound = check.bound_with_teacher(rows_left, teacher.calls_left)
        notify(str(bound))
        summary = f"{bound} The teacher's rows count among the accepted ones."
        extract = cascade(sample.reusing(extract), teacher, bound.review_below, self.readers)
        return Answering(extract, bound.review_below, summary)

    async def _applying(self, extract: Extract, check: Check) -> tuple[Extract, Bound | None]:
        """With the check's bound, unless the job is plainly unlike its rows."""
        if check.bound.threshold is None:
            return extract, check.bound
        sample = Sample(self.rows, self.total, _COMPARED_ROWS)
        rows = await sample.checked()
        applies = check.applies_to(await sample.outcomes(rows, extract), [each.text for each in rows])
        return sample.reusing(extract), check.bound if applies else None

    async def _student(self, teacher: Teacher, plan: Plan, sample: Sample, folder: Path) -> Extract:
        """A folder that has been learnt for this very job is not learnt again."""
        options, reading = self.options, self.rows.source.options
        parts = [self.rows.source.sha256, reading.text_columns, teacher.digest, plan.precision, plan.checked]
        job = hashlib.sha256(json.dumps([*parts, self.total, options.model, options.encoder]).encode()).hexdigest()

        @asynccontextmanager
        async def open_student() -> AsyncIterator[Extract]:
            async with AsyncExitStack() as stack:
                yield (await self.setup.with_tuned(folder).open(stack, has_details=True)).extract

        if not (folder / MANIFEST).exists() or read_tuned(folder).manifest.training.get("job") != job:
            settings = engine_settings(options) | {"model": options.model or DEFAULT_MODEL}
            task = Task(self.setup.task.schema, locale=options.locale)
            distillation = Distillation(
                task, teacher, plan, folder, settings, options.encoder or DEFAULT_ENCODER, notify
            )
            await distillation.run(sample.others, open_student, options.minutes)
            mark_learnt(folder, job)
        return await self.stack.enter_async_context(open_student())

    def _folder(self) -> Path:
        if (folder := learnt_folder(self.options)) is None:
            return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="ferrule-")))
        output = Path(self.options.output)
        is_private = output.is_file() and not output.stat().st_mode & stat.S_IROTH
        folder.mkdir(0o700 if is_private else 0o777, parents=True, exist_ok=True)
        return folder


def teacher_settings(options: argparse.Namespace) -> TeacherSettings:
    return TeacherSettings(
        url=options.teacher,
        model=options.teacher_model,
        api_key=options.teacher_api_key,
        budget=options.teacher_budget,
        at_once=options.concurrency or USUAL_CONCURRENCY,
        max_tokens=options.max_tokens,
        thinking=None if options.thinking is None else options.thinking == "on",
    )


def learnt_folder(options: argparse.Namespace) -> Path | None:
    """For the teacher's answers and what is learnt from them. A stream has none."""
    return Path(options.save_tuned).expanduser() if options.save_tuned else beside_output(options.output, ".learnt")


def require_own_folder(options: argparse.Namespace) -> None:
    """A model that a user has tuned is replaced only when asked."""
    if (folder := learnt_folder(options)) is None:
        return
    if folder.exists() and not folder.is_dir():
        raise StartupError(f"{folder} is a file, and the teacher's answers need a folder of that name.")
    if Path(options.input).is_dir() and folder.resolve().is_relative_to(Path(options.input).resolve()):
        raise StartupError(f"{folder} is inside the input folder; choose one outside it.")
    if (folder / MANIFEST).exists() and not options.overwrite and "job" not in read_tuned(folder).manifest.training:
        raise StartupError(f"{folder} already holds a tuned model; choose another folder, or --overwrite.")


def _nothing_accepted(check: Check) -> str:
    return (
        f"{UNLIKE} Nothing is accepted; check on rows of this job, "
        f"or give --review-below {check.bound.threshold:g} to go on without a bound."
    )
