"""`ferrule extract`: a schema and a file of texts in, a file of records out."""

from __future__ import annotations

import argparse
import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule.cli.common import SCHEMA_HELP, declare_model_or_url, engine_settings, positive, read_schema
from ferrule.core.errors import StartupError
from ferrule.core.settings import DEFAULT_MODEL, DEFAULT_SCHEMA_VIEW, SCHEMA_VIEWS

if TYPE_CHECKING:
    from ferrule.batch.ledger import Ledger
    from ferrule.batch.results import JsonLines
    from ferrule.batch.rows import Rows
    from ferrule.batch.run import Extract
    from ferrule.batch.source import Source
    from ferrule.tasks.extraction import Task

SOME_ROWS_FAILED = 3
_PREFIX_BYTES = 64 << 20  # only the instructions come again, and a larger cache would fill with rows that do not


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input", nargs="?", default="-", metavar="INPUT", help="CSV, TSV, JSON Lines, or a text a line (default: stdin)"
    )
    add("--schema", required=True, help=SCHEMA_HELP)
    add("-o", "--output", default="-", help="a .jsonl or .csv file; the same command resumes it (default: stdout)")
    add("--column", action="append", default=[], metavar="NAME", help="holds the text; may be repeated (default: text)")
    add("--keep", action="append", default=[], metavar="NAME", help="copy this column, such as an id, to the output")
    add("--format", choices=["csv", "tsv", "jsonl", "text"], help="of the input (default: by its name)")
    add("--encoding", help="of the input (default: UTF-8, UTF-16 or Windows-1252, whichever it is)")
    add("--output-format", choices=["jsonl", "csv"], help="default: by the output's name")
    add("--instructions", metavar="TEXT", help="what to tell the model, instead of the default")
    add("--show-schema", choices=SCHEMA_VIEWS, default=DEFAULT_SCHEMA_VIEW, help="to the model (default %(default)s)")
    add("--show-prompt", action="store_true", help="print the first row's messages, and stop")
    add("--max-tokens", type=positive, metavar="N", help="a longer answer fails its row (default 1024)")
    add("--concurrency", type=positive, default=16, metavar="N", help="rows at once (default %(default)s)")
    again = parser.add_mutually_exclusive_group()
    again.add_argument("--retry-failed", action="store_true", help="try the output's failed rows again")
    again.add_argument("--overwrite", action="store_true", help="start the output afresh")
    declare_model_or_url(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import asyncio

    from ferrule.batch.rows import Rows
    from ferrule.batch.source import opened
    from ferrule.tasks.extraction import Task

    if options.input == "-" and (options.schema == "-" or sys.stdin.isatty()):
        raise StartupError("There is no input; give a file, or pipe texts in.")
    task = Task(read_schema(options.schema), options.instructions, options.show_schema)
    with opened(options.input, options.encoding) as source:
        rows = Rows(source, options.format, options.column, options.keep)
        if not (total := sum(1 for _ in rows)):
            raise StartupError(f"{source.name} has no rows.")
        if options.show_prompt:
            messages = task.messages(next((row.text for row in rows if not row.fault), ""))
            print("\n\n".join(f"[{message['role']}]\n{message['content']}" for message in messages))
            return 0
        try:
            return asyncio.run(_extract(options, task, source, rows, total))
        except OSError as error:
            raise StartupError(f"{error.filename or options.output} cannot be written ({error.strerror}).") from None


async def _extract(options: argparse.Namespace, task: Task, source: Source, rows: Rows, total: int) -> int:
    from ferrule.batch.results import Csv, JsonLines
    from ferrule.batch.run import run_rows

    form = Csv(task.schema, options.keep) if _output_format(options) == "csv" else JsonLines()
    async with AsyncExitStack() as stack:
        extract, model = await _extractor(options, task, stack)
        with _ledger(options, task, source, rows, form, model) as ledger:
            before = ledger.done
            try:
                await run_rows(rows, total, extract, ledger, form, options.concurrency, bool(options.keep))
            except BaseException:
                advice = "" if options.output == "-" else "; the same command goes on from there"
                print(f"Stopped after {ledger.done} of {total} rows{advice}.", file=sys.stderr)
                raise
    summary = f"{total} rows: {total - ledger.failed} ok, {ledger.failed} failed."
    summary += f" {before} were done before." * bool(before)
    print(
        summary + " --retry-failed tries those that failed again." * bool(ledger.failed and options.output != "-"),
        file=sys.stderr,
    )
    return SOME_ROWS_FAILED if ledger.failed else 0


def _output_format(options: argparse.Namespace) -> str:
    suffix = Path(options.output).suffix.lower()
    if not options.output_format and suffix in (".xlsx", ".xls", ".ods", ".tsv", ".parquet", ".gz"):
        raise StartupError(f"The output cannot be {suffix}; name a .csv or .jsonl file.")
    return str(options.output_format or ("csv" if suffix == ".csv" else "jsonl"))


async def _extractor(options: argparse.Namespace, task: Task, stack: AsyncExitStack) -> tuple[Extract, str]:
    """Vets the schema, so that a wrong one leaves the output alone."""
    from ferrule.tasks.pipeline import Pipeline

    settings = engine_settings(options)
    if options.url:
        from ferrule.client.remote import Remote
        from ferrule.tasks.remote_backend import RemoteBackend

        remote = Remote(options.url, options.api_key)
        stack.push_async_callback(remote.close)
        pipeline = Pipeline(task, backend := RemoteBackend(remote, options.model, options.max_tokens))
        await pipeline.vet()
        return pipeline.extract, backend.model
    from ferrule.core.params import SamplingParams
    from ferrule.library.runtime import Runtime
    from ferrule.tasks.local_backend import LocalBackend

    runtime = Runtime(model := options.model or DEFAULT_MODEL, settings | {"prefix_cache_bytes": _PREFIX_BYTES})
    stack.callback(runtime.close)
    pipeline = Pipeline(task, LocalBackend(runtime, SamplingParams(max_tokens=options.max_tokens)))
    await runtime.run(pipeline.vet())
    return lambda text: runtime.run(pipeline.extract(text)), model


@contextmanager
def _ledger(
    options: argparse.Namespace, task: Task, source: Source, rows: Rows, form: JsonLines, model: str
) -> Iterator[Ledger]:
    from ferrule.batch.ledger import Ledger, resumed

    path = Path(options.output)
    if options.output == "-" or (path.exists() and not path.is_file()):
        if options.retry_failed:
            raise StartupError("--retry-failed needs an output file.")
        with open(sys.stdout.fileno() if options.output == "-" else path, "wb", closefd=options.output != "-") as file:
            yield Ledger(file)
        return
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in (source.path, options.schema)):
        raise StartupError(f"{path} is an input too; choose another output.")
    origin: dict[str, Any] = {
        "input": source.sha256,
        "schema": hashlib.sha256(json.dumps(task.schema).encode()).hexdigest(),
        "input_format": rows.format,
        "encoding": source.encoding,
        "choice_of_columns": [options.column, options.keep],
        "output_format": _output_format(options),
    }
    method = {"model": model, "prompt": [options.instructions, options.show_schema]}
    with resumed(path, form, origin, method, options.retry_failed, options.overwrite) as ledger:
        yield ledger
