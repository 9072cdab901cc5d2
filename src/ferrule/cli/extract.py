"""`ferrule extract`: a schema and a file of texts in, a file of records out."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from ferrule.cli.common import SCHEMA_HELP, declare_model_or_url, engine_settings, positive, read_schema
from ferrule.cli.reading import declare_reading, read_options
from ferrule.core.errors import StartupError
from ferrule.core.settings import DEFAULT_MODEL, DEFAULT_SCHEMA_VIEW, SCHEMA_VIEWS

if TYPE_CHECKING:
    from ferrule.batch.output import Output
    from ferrule.batch.run import Extract
    from ferrule.readers.rows import Rows
    from ferrule.tasks.extraction import Task

SOME_ROWS_FAILED = 3
_PREFIX_BYTES = 64 << 20  # only the instructions come again, and a larger cache would fill with rows that do not


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        nargs="?",
        default="-",
        metavar="INPUT",
        help="CSV, TSV, JSON, JSON Lines or a text a line, gzipped or not; .xlsx; or a folder (default: stdin)",
    )
    add("--schema", required=True, help=SCHEMA_HELP)
    add(
        "-o",
        "--output",
        default="-",
        help="a .jsonl, .json, .csv or .xlsx file; the same command resumes it (default: stdout)",
    )
    add("--output-format", choices=["jsonl", "json", "csv", "xlsx"], help="default: by the output's name")
    add("--instructions", metavar="TEXT", help="what to tell the model, instead of the default")
    add("--show-schema", choices=SCHEMA_VIEWS, default=DEFAULT_SCHEMA_VIEW, help="to the model (default %(default)s)")
    add("--show-prompt", action="store_true", help="print the first row's messages, and stop")
    add("--max-tokens", type=positive, metavar="N", help="a longer answer fails its row (default 1024)")
    add("--concurrency", type=positive, default=16, metavar="N", help="rows at once (default %(default)s)")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--retry-failed", action="store_true", help="try the output's failed rows again")
    again.add_argument("--overwrite", action="store_true", help="start the output afresh")
    declare_reading(parser)
    declare_model_or_url(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio

    from ferrule.batch.output import Output
    from ferrule.readers.rows import open_rows
    from ferrule.tasks.extraction import Task

    if options.input == "-" and (options.schema == "-" or sys.stdin.isatty()):
        raise StartupError("There is no input; give a file, or pipe texts in.")
    schema = read_schema(options.schema)
    task = Task(schema, options.instructions, options.show_schema)
    try:
        inputs = _input_files(options, schema)
        output = Output(options.output, options.output_format, inputs, options.retry_failed, options.overwrite)
        with open_rows(options.input, output.reading(read_options(options))) as rows:
            if not (total := sum(1 for _ in rows)):
                raise StartupError(f"{rows.source.name} has no rows.")
            for notice in rows.source.notices:
                print(notice, file=sys.stderr)
            if options.show_prompt:
                messages = task.messages(_first_text(rows))
                print("\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages))
                return 0
            return asyncio.run(_extract(options, task, rows, total, output))
    except OSError as error:
        raise StartupError(f"{error.filename or options.output} cannot be written ({error.strerror}).") from None


def _input_files(options: argparse.Namespace, schema: object) -> list[os.stat_result]:
    module = sys.modules.get(schema.__module__) if isinstance(schema, type) else None
    names = [options.input, options.schema, options.schema.rpartition(":")[0], getattr(module, "__file__", None)]
    return [os.stat(0 if name == "-" else name) for name in names if name and (name == "-" or os.path.exists(name))]


def _first_text(rows: Rows) -> str:
    return next((row.text for row in rows if not row.fault), "")


async def _extract(options: argparse.Namespace, task: Task, rows: Rows, total: int, output: Output) -> int:
    from ferrule.batch.run import run_rows
    from ferrule.readers.source import InputChanged

    form = output.form(task.schema, rows.kept, total)
    async with AsyncExitStack() as stack:
        extract, model = await _extractor(options, task, _first_text(rows) if output.replaces_rows else "", stack)
        method = {"model": model, "prompt": [options.instructions, options.show_schema]}
        with output.ledger(form, rows, task.declared_schema, method) as ledger:
            before = ledger.done
            try:
                await run_rows(rows, total, extract, ledger, form, options.concurrency, bool(rows.kept))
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


async def _extractor(options: argparse.Namespace, task: Task, trial: str, stack: AsyncExitStack) -> tuple[Extract, str]:
    """Vets the schema, so that a wrong one leaves the output alone. A server is also asked any `trial` text."""
    from ferrule.tasks.pipeline import Pipeline

    settings = engine_settings(options)
    if options.url:
        from ferrule.client.remote import Remote
        from ferrule.tasks.remote_backend import RemoteBackend

        remote = Remote(options.url, options.api_key)
        stack.push_async_callback(remote.close)
        pipeline = Pipeline(task, backend := RemoteBackend(remote, options.model, options.max_tokens))
        await pipeline.vet()
        if trial:
            await backend.try_out(task, trial)
        return pipeline.extract, backend.model
    from ferrule.core.params import SamplingParams
    from ferrule.library.runtime import Runtime
    from ferrule.tasks.local_backend import LocalBackend

    runtime = Runtime(model := options.model or DEFAULT_MODEL, settings | {"prefix_cache_bytes": _PREFIX_BYTES})
    stack.callback(runtime.close)
    pipeline = Pipeline(task, LocalBackend(runtime, SamplingParams(max_tokens=options.max_tokens)))
    await runtime.run(pipeline.vet())
    return lambda text: runtime.run(pipeline.extract(text)), model
