"""`ferrule extract`: a schema and a file of texts in, a file of records out."""

from __future__ import annotations

import argparse
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule.cli.common import declare_precision, declare_teacher, positive
from ferrule.cli.reading import declare_reading, read_options
from ferrule.cli.setups import AT_ONCE_FOR_ENCODERS, Setup, declare_setup, notify
from ferrule.core.errors import StartupError
from ferrule.core.setting_spec import flag
from ferrule.core.settings import DEFAULT_TUNING_MINUTES

if TYPE_CHECKING:
    from ferrule.batch.output import Output
    from ferrule.batch.report.page import Page
    from ferrule.readers.rows import Rows

SOME_ROWS_FAILED = 3
_USUAL_PRECISION = 0.95  # with a teacher


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        nargs="?",
        default="-",
        metavar="INPUT",
        help="a table, JSON or a text a line; a PDF, scan, Word file, email or web page; or a folder (default: stdin)",
    )
    add(
        "-o",
        "--output",
        default="-",
        help="a .jsonl, .json, .csv, .xlsx or .parquet file; the same command resumes it (default: stdout)",
    )
    add("--output-format", choices=["jsonl", "json", "csv", "xlsx", "parquet"], help="default: by the output's name")
    add("--row-per", metavar="FIELD", help="give each item of this list a row of its own, in CSV or a workbook")
    add("--show-prompt", action="store_true", help="print the first row's messages, and stop")
    add("--concurrency", type=positive, metavar="N", help="rows at once (default 16, or 64 for a tuned encoder)")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--retry-failed", action="store_true", help="try the output's failed rows again")
    again.add_argument("--overwrite", action="store_true", help="start the output afresh")
    add = (evidence := parser.add_argument_group("evidence")).add_argument
    add("--details", action="store_true", help="add each row's text, its confidence, and each field's with its spans")
    declare_precision(marking := evidence.add_mutually_exclusive_group(), "mark the others; implies --details")
    marking.add_argument(
        "--review-below",
        type=_share,
        metavar="P",
        help="mark doubtful rows and those less confident; implies --details",
    )
    add("--report", metavar="FILE.html", help="show texts with their spans, least confident first; implies --details")
    add = declare_teacher(parser, "labels rows to learn from, and answers the doubtful ones").add_argument
    add("--teacher-budget", type=positive, metavar="N", help="the most calls to it; later doubtful rows are marked")
    add("--minutes", type=positive, default=DEFAULT_TUNING_MINUTES, help="to train for at most (default %(default)s)")
    add("--save-tuned", metavar="DIR", help="keep its answers and what is learnt here (default: OUTPUT.learnt)")
    declare_reading(parser)
    declare_setup(parser)
    parser.set_defaults(run=run)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"should be a number from 0 to 1, such as 0.8, but is {text!r}")


def run(options: argparse.Namespace) -> int:
    import asyncio

    from ferrule.batch.files import beside_output
    from ferrule.batch.output import Output
    from ferrule.batch.report.page import Page
    from ferrule.readers.rows import open_rows

    if options.input == "-" and (options.schema == "-" or sys.stdin.isatty()):
        raise StartupError("There is no input; give a file, or pipe texts in.")
    reading = replace(read_options(options), recognised_pages=beside_output(options.output, ".pages"))
    setup = Setup(options, reading, precision=options.precision)
    if setup.check and options.review_below is None:
        options.precision = setup.check.precision
    _check_teaching(options, setup)
    try:
        inputs = setup.files(options.input)
        page = Page(options.report, inputs, options.output) if options.report else None
        output = Output(
            options.output, options.output_format, setup.task, inputs, options.retry_failed, options.overwrite
        )
        with open_rows(options.input, output.reading(reading)) as rows:
            if not (total := sum(1 for _ in rows)):
                raise StartupError(f"{rows.source.name} has no rows.")
            for notice in rows.source.notices:
                print(notice, file=sys.stderr)
            if options.show_prompt:
                messages = setup.messages(_first_text(rows, None))
                print("\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages))
                return 0
            return asyncio.run(_extract(options, setup, rows, total, output, page))
    except OSError as error:
        raise StartupError(f"{error.filename or options.output} cannot be written ({error.strerror}).") from None


def _check_teaching(options: argparse.Namespace, setup: Setup) -> None:
    from ferrule.cli.teaching import require_own_folder

    is_taught = bool(setup.examples or setup.tuned)
    if not options.teacher:
        for name in ("teacher_model", "teacher_api_key", "teacher_budget", "save_tuned"):
            if getattr(options, name):
                raise StartupError(f"{flag(name)} needs --teacher.")
        if options.precision and not is_taught and not options.url:
            notify("A precision is checked on labels; give --examples, --tuned or --teacher.")
        return
    if options.review_below is not None and not is_taught:
        raise StartupError("What is learnt from a teacher is checked for a --precision; leave out --review-below.")
    if not options.precision and options.review_below is None:
        options.precision = _USUAL_PRECISION
    if is_taught and options.save_tuned:
        raise StartupError("With --examples or --tuned nothing is learnt from the teacher; leave out --save-tuned.")
    if options.url and not is_taught:
        raise StartupError("What is learnt from a teacher runs in this process; leave out --url.")
    require_own_folder(options)


def _first_text(rows: Rows, cache: Path | None) -> str:
    from ferrule.readers.rows import with_documents_read

    faults = []
    for row in rows:
        (read,) = with_documents_read([row], cache)
        if not read.fault:
            return read.text
        faults += [read.fault] * bool(row.document)
    if faults:
        raise StartupError(f"{faults[0]}.")
    return ""


async def _extract(
    options: argparse.Namespace, setup: Setup, rows: Rows, total: int, output: Output, page: Page | None
) -> int:
    from ferrule.batch.details import Details
    from ferrule.batch.review import UNCALIBRATED, Review
    from ferrule.batch.run import run_rows
    from ferrule.cli.teaching import Job, teacher_settings
    from ferrule.extraction.teacher import open_teacher
    from ferrule.readers.documents.page_cache import forget
    from ferrule.readers.documents.pool import DocumentReaders
    from ferrule.readers.folders import PATH_COLUMN
    from ferrule.readers.source import InputChanged

    wanted = Details(review_below=options.review_below, precision=options.precision, has_teacher=bool(options.teacher))
    details = wanted if options.details or wanted.has_review or page else None
    if options.row_per and rows.has_documents:
        rows.kept = list(dict.fromkeys([PATH_COLUMN, *rows.kept]))
    form, cache = output.form(rows, total, details, options.row_per), rows.source.options.recognised_pages
    async with AsyncExitStack() as stack:
        teacher = extractor = None
        if options.teacher:
            opening = open_teacher(teacher_settings(options), setup.task, setup.taught, notify)
            teacher = await stack.enter_async_context(opening)
        if not teacher or setup.examples or setup.tuned:
            trial = _first_text(rows, cache) if output.replaces_rows and options.url else ""
            extractor = await setup.open(stack, has_details=bool(details), trial=trial, usual_model=output.model)
        if details:
            details = replace(details, is_calibrated=extractor is None or extractor.is_calibrated)
            if extractor and options.url and not output.begun:  # before any file is touched, whether it has confidences
                details.evidence(await extractor.extract(_first_text(rows, cache)))
        review = Review(form, details, page, rows) if details else None
        watch = review.watch if review else None
        identity = (extractor.identity if extractor else {}) | ({"teacher": teacher.digest} if teacher else {})
        with output.ledger(form, rows, identity, details, watch) as ledger:
            if details and not details.is_calibrated:
                notify(UNCALIBRATED)
            before, keeps = ledger.done, bool(rows.kept)
            readers = DocumentReaders(total - before, options.threads, cache, shown_pages=setup.shown_pages)
            stack.enter_context(readers)
            try:
                answering = await Job(options, setup, rows, total, readers, stack).answering(extractor, teacher, before)
                details = details and replace(details, review_below=answering.review_below)
                at_once = options.concurrency or (extractor.at_once if extractor else AT_ONCE_FOR_ENCODERS)
                await run_rows(rows, total, answering.extract, ledger, form, at_once, keeps, details)
                rows.source.check_unchanged()
            except BaseException as error:
                goes_on = output.is_resumable and not isinstance(error, InputChanged)
                advice = "; the same command goes on from there" if goes_on else ""
                notify(f"Stopped after {ledger.done} of {total} rows{advice}.")
                raise
    if cache and not ledger.failed:
        forget(cache)
    counts = f"{total} rows: {total - ledger.failed} ok, {ledger.failed} failed.{review.summary if review else ''}"
    summary = counts + f" {before} were done before." * bool(before)
    notify(summary + " --retry-failed tries those that failed again." * bool(ledger.failed and output.is_resumable))
    if teacher and review:
        notify(f"{teacher.model} answered {review.by_teacher} rows, in {teacher.calls} calls; they are model-labelled.")
    if answering.summary:
        notify(answering.summary)
    if review:
        for notice in review.late_notices:
            notify(notice)
        review.write_report(f"Records from {rows.source.name}", counts)
    return SOME_ROWS_FAILED if ledger.failed else 0
