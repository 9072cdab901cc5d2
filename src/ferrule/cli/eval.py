"""`ferrule eval`: how often a setup is right on labelled texts, or which of two is better."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from ferrule.cli.common import declare_precision, engine_settings, positive
from ferrule.cli.reading import declare_reading, read_options
from ferrule.cli.setups import Setup, declare_setup, notify
from ferrule.cli.versus import described, setups_of
from ferrule.core.errors import StartupError

if TYPE_CHECKING:
    from ferrule.batch.report.page import Page
    from ferrule.extraction.evaluation.trial import Trial
    from ferrule.extraction.examples import Example


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    # It may follow --versus, and is then found by a second parse.
    add("input", nargs="?", default=argparse.SUPPRESS, metavar="LABELLED", help="texts with their right records")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--report", metavar="FILE.html", help="write a page with plots and the wrong records")
    add("--concurrency", type=positive, default=16, metavar="N", help="rows at once (default %(default)s)")
    declare_precision(parser, "find the --review-below that gives it")
    add("--versus", nargs=argparse.REMAINDER, help="compare with a second setup, which the flags after this change")
    declare_reading(parser)
    declare_setup(parser)
    parser.set_defaults(run=partial(run, parser))


def run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    import asyncio

    from ferrule.batch.report.page import Page
    from ferrule.extraction.evaluation.trial import cautions
    from ferrule.extraction.examples import read_examples

    flags = setups_of(parser, options)
    if "input" not in options:
        parser.error("a file of labelled texts is needed")
    if options.keep:
        parser.error("--keep is for `ferrule extract`")
    setups = _setups(flags, options)
    inputs = [file for setup in setups for file in setup.files(options.input)]
    page = Page(options.report, inputs) if options.report else None
    test = read_examples(options.input, setups[0].task.record, read_options(options), is_for_scoring=True)
    shown = [example for setup in setups if setup.examples for example in setup.examples.labelled]
    notices = test.notices + cautions(test.labelled, shown)
    for notice in notices:
        notify(notice)
    trials = [asyncio.run(_trial(setup, test.labelled, options.concurrency)) for setup in setups]
    _present(options, [described(parser, each) for each in flags], trials, shown, notices, page)
    return 0


def _setups(flags: Sequence[argparse.Namespace], options: argparse.Namespace) -> list[Setup]:
    setups = [first := Setup(options, read_options(options))]
    for second in flags[1:]:
        engine_settings(second)  # so that a wrong flag does not wait for the first setup's run
        is_shared = (second.schema, second.fields) == (options.schema, options.fields)
        own = argparse.Namespace(**vars(second) | {"schema": None, "fields": None}) if is_shared else second
        setups.append(Setup(own, read_options(options), first.given_schema or first.task.schema))
        if setups[-1].task.record.fields.keys() != first.task.record.fields.keys():
            raise StartupError("The two schemas have different fields, so the same labels cannot score both.")
    return setups


async def _trial(setup: Setup, examples: Sequence[Example], concurrency: int) -> Trial:
    from ferrule.batch.run import answer_all
    from ferrule.extraction.evaluation.trial import Trial
    from ferrule.extraction.on_pages import as_shown

    async with AsyncExitStack() as stack:
        extractor = await setup.open(stack, has_details=True)
        start = time.perf_counter()
        records = await answer_all(as_shown(examples, setup.shown_pages), extractor.extract, concurrency)
        seconds = time.perf_counter() - start
    failures = [(each, record) for each, record in zip(examples, records, strict=True) if record.error is not None]
    if failures:
        notify(f"{len(failures)} rows failed, and count as wrong; first {failures[0][0].place}: {failures[0][1].error}")
    if any(record.error is None and record.evidence is None for record in records):
        notify("The server gives no token_probs, so confidence is not scored.")
    return Trial(setup.task.record, examples, records, seconds)


def _present(
    options: argparse.Namespace,
    names: Sequence[str],
    trials: Sequence[Trial],
    shown: Sequence[Example],
    notices: list[str],
    page: Page | None,
) -> None:
    from ferrule.extraction.evaluation.tables import SETUP_NAMES, as_text, tables_of

    results = [
        {"setup": name, **vars(trial.evaluation(options.precision, shown))}
        for name, trial in zip(names, trials, strict=True)
    ]
    difference = trials[1].gain_over(trials[0]) if len(trials) > 1 else None
    tables = tables_of(results, difference)
    summary = [f"{letter}: {name}" for letter, name in zip(SETUP_NAMES, names, strict=True)] if difference else names
    if options.json:
        whole = {"a": results[0], "b": results[1], "difference": difference} if difference else results[0]
        print(json.dumps(whole | {"warnings": notices}))
    else:
        print(*summary, "", as_text(tables), sep="\n")
    if page:
        from ferrule.batch.report.mistakes import mistakes_of
        from ferrule.batch.report.plots import plots_of

        page.write(
            title=f"Evaluation on {options.input}",
            summary=summary,
            notices=notices,
            heading="Wrong records",
            deck=mistakes_of(trials),
            tables=tables,
            plots=plots_of(results),
        )
