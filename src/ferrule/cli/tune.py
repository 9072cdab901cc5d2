"""`ferrule tune`: a schema and labelled examples in, a tuned model out."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from ferrule.cli.common import ENGINE_FLAGS, declare_engine, declare_precision, declare_teacher
from ferrule.cli.reading import declare_reading, read_options
from ferrule.cli.setups import check_for_mistakes, declare_locale, declare_schema, schema_in
from ferrule.core.settings import DEFAULT_ENCODER, DEFAULT_MODEL, DEFAULT_TUNING_MINUTES

_FIGURES = [
    ("F1", "f1", ".2f"),
    ("Records right", "records_right", ".0%"),
    ("Absent but filled", "absent_but_filled", ".0%"),
    ("Held-out examples", "records", "d"),
]

if TYPE_CHECKING:
    from ferrule.core.types import Json


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="EXAMPLES", help="files of texts with their right records, as for --examples")
    declare_schema(parser, is_required=True)
    declare_locale(add)
    add("-o", "--output", required=True, metavar="DIR", help="the folder to write")
    add("--overwrite", action="store_true", help="replace the tuned model that the folder holds")
    add("--minutes", type=float, default=DEFAULT_TUNING_MINUTES, help="the most time to take (default %(default)s)")
    add = (section := parser.add_argument_group("model")).add_argument
    add("--model", default=DEFAULT_MODEL, help="the generator, by hub name or folder (default %(default)s)")
    add("--encoder", metavar="MODEL", help=f"the one encoder to train; may be none (default {DEFAULT_ENCODER})")
    declare_engine(section)
    declare_precision(parser, "check on half of the examples, and keep the bound in the folder")
    declare_teacher(parser, "labels the texts which have no data")
    declare_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ferrule.extraction.evaluation.precision.check import Bound
    from ferrule.extraction.examples import read_examples
    from ferrule.extraction.task import Task
    from ferrule.extraction.teacher import TeacherSettings
    from ferrule.library.tuning.api import run_tuning
    from ferrule.library.tuning.destination import Destination

    task, destination = (
        Task(schema_in(options), locale=options.locale),
        Destination(options.output, options.overwrite),
    )
    check_for_mistakes(task.schema)
    reading, has_teacher = read_options(options), bool(options.teacher)
    teacher = TeacherSettings(url=options.teacher, model=options.teacher_model, api_key=options.teacher_api_key)
    report = run_tuning(
        task,
        [read_examples(name, task.record, reading, takes_unlabelled=has_teacher) for name in options.inputs],
        destination,
        {name: value for name in ("model", *ENGINE_FLAGS) if (value := getattr(options, name)) is not None},
        minutes=options.minutes,
        encoder=options.encoder or DEFAULT_ENCODER,
        precision=options.precision,
        teacher=teacher if has_teacher else None,
        verbose=True,
    )
    print(_candidates(report), _table(report), sep="\n\n")
    if "bound" in report:
        print(f"\n{Bound(**report['bound'])}")
    return 0


def _candidates(report: Json) -> str:
    from tabulate import tabulate

    rows = [[each[name] for name in ("name", "f1", "records", "rows_per_second")] for each in report["candidates"]]
    return tabulate(rows, ["Candidate", "F1", "Examples", "Rows a second"], "plain", floatfmt=["", ".2f", "", ".1f"])


def _table(report: Json) -> str:
    from tabulate import tabulate

    def row(title: str, name: str, form: str) -> list[str]:
        values = ((report[when] or {}).get(name) for when in ("before", "after"))
        return [title, *("-" if value is None else format(value, form) for value in values)]

    rows = [row(*each) for each in _FIGURES]
    table = tabulate(rows, ["", "Before", "After"], "plain", colalign=["left", "right", "right"], disable_numparse=True)
    if report["held_out_by_people"]:
        return table
    return f"{table}\nThese examples are model-labelled, so this is agreement with that model."
