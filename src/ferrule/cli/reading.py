"""The flags that say how an input file is read."""

from __future__ import annotations

import argparse

from ferrule.cli.common import positive
from ferrule.readers.options import DEFAULT_MAX_INPUT_MB, FORMATS, QUOTINGS, ReadOptions


def declare_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="NAME",
        help="holds the text, such as body or fields.summary; may be repeated (default: text)",
    )
    add("--keep", action="append", default=[], metavar="NAME", help="copy this column, such as an id, to the output")
    add("--format", choices=FORMATS, help="default: by the input's name")
    add("--encoding", help="such as gbk or cp1251 (default: UTF-8, UTF-16 or Windows-1252)")
    add("--quoting", choices=QUOTINGS, help='how a cell of CSV or TSV holds a quote: as "", as \\", or as plain text')
    add("--header-line", type=positive, metavar="N", help="of a table (default: the line that names the columns)")
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--records", metavar="KEY", help="the list that holds the rows, in a JSON object")
    add("--max-input-mb", type=positive, default=DEFAULT_MAX_INPUT_MB, metavar="N", help="default %(default)s")


def read_options(options: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        columns=options.column,
        keep=options.keep,
        format=options.format,
        encoding=options.encoding,
        quoting=options.quoting,
        header_line=options.header_line,
        sheet=options.sheet,
        records=options.records,
        max_input_mb=options.max_input_mb,
    )
