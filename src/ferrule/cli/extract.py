"""`ferrule extract`: a schema and a file of texts in, a file of records out."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule.cli.common import positive, recommend_better_model
from ferrule.cli.reading import declare_reading, read_options
from ferrule.cli.setups import Setup, declare_setup
from ferrule.core.errors import StartupError
from ferrule.core.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from ferrule.batch.output import Output
    from ferrule.readers.rows import Rows

SOME_ROWS_FAILED = 3


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        nargs="?",
        default="-",
        metavar="INPUT",
        help="CSV, TSV, JSON, JSON Lines or a text a line, gzipped or not; .xlsx; or a folder (default: stdin)",
    )
    add(
        "-o",
        "--output",
        default="-",
        help="a .jsonl, .json, .csv or .xlsx file; the same command resumes it (default: stdout)",
    )
    add("--output-format", choices=["jsonl", "json", "csv", "xlsx"], help="default: by the output's name")
    add("--show-prompt", action="store_true", help="print the first row's messages, and stop")
    add("--concurrency", type=positive, default=16, metavar="N", help="rows at once (default %(default)s)")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--retry-failed", action="store_true", help="try the output's failed rows again")
    again.add_argument("--overwrite", action="store_true", help="start the output afresh")
    declare_reading(parser)
    declare_setup(parser, DEFAULT_MODEL)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio

    from ferrule.batch.output import Output
    from ferrule.readers.rows import open_rows

    if options.input == "-" and (options.schema == "-" or sys.stdin.isatty()):
        raise StartupError("There is no input; give a file, or pipe texts in.")
    setup = Setup(options, DEFAULT_MODEL, read_options(options))
    try:
        inputs = _input_files(options, setup.given_schema)
        output = Output(options.output, options.output_format, inputs, options.retry_failed, options.overwrite)
        with open_rows(options.input, output.reading(read_options(options))) as rows:
            if not (total := sum(1 for _ in rows)):
                raise StartupError(f"{rows.source.name} has no rows.")
            for notice in rows.source.notices:
                print(notice, file=sys.stderr)
            if options.show_prompt:
                messages = asyncio.run(setup.messages(_first_text(rows)))
                print("\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages))
                return 0
            return asyncio.run(_extract(options, setup, rows, total, output))
    except OSError as error:
        raise StartupError(f"{error.filename or options.output} cannot be written ({error.strerror}).") from None


def _input_files(options: argparse.Namespace, schema: object) -> list[os.stat_result]:
    module = sys.modules.get(schema.__module__) if isinstance(schema, type) else None
    names = [options.input, options.examples, options.schema, (options.schema or "").rpartition(":")[0]]
    names += [getattr(module, "__file__", None), *(Path(options.tuned).iterdir() if options.tuned else ())]
    return [os.stat(0 if name == "-" else name) for name in names if name and (name == "-" or os.path.exists(name))]


def _first_text(rows: Rows) -> str:
    return next((row.text for row in rows if not row.fault), "")


async def _extract(options: argparse.Namespace, setup: Setup, rows: Rows, total: int, output: Output) -> int:
    from ferrule.batch.run import run_rows
    from ferrule.readers.source import InputChanged

    form = output.form(setup.task.schema, rows.kept, total)
    async with AsyncExitStack() as stack:
        if not (options.model or options.url or options.tuned or output.begun):
            recommend_better_model()
        is_old_job = output.begun is not None and output.begun.format == 1
        extractor = await setup.open(
            stack, is_old_job=is_old_job, trial=_first_text(rows) if output.replaces_rows else ""
        )
        with output.ledger(form, rows, setup.task.declared_schema, extractor.identity) as ledger:
            before = ledger.done
            try:
                await run_rows(rows, total, extractor.extract, ledger, form, options.concurrency, bool(rows.kept))
                rows.source.check_unchanged()
            except BaseException as error:
                goes_on = output.is_resumable and not isinstance(error, InputChanged)
                advice = "; the same command goes on from there" if goes_on else ""
                print(f"Stopped after {ledger.done} of {total} rows{advice}.", file=sys.stderr)
                raise
    summary = f"{total} rows: {total - ledger.failed} ok, {ledger.failed} failed."
    summary += f" {before} were done before." * bool(before)
    summary += " --retry-failed tries those that failed again." * bool(ledger.failed and output.is_resumable)
    print(summary, file=sys.stderr)
    return SOME_ROWS_FAILED if ledger.failed else 0
