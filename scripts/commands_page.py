"""Prints docs/commands.md from the command's own parsers."""

from __future__ import annotations

import argparse
from collections import defaultdict
from unittest import mock

from ferrule.cli import main
from ferrule.core.setting_spec import flag
from ferrule.core.settings import GROUPS

INTRODUCTION = """\
<!-- To update: python scripts/commands_page.py > docs/commands.md -->

# Commands

`ferrule COMMAND --help` explains every flag. Those of `serve` and `worker` are the [settings](settings.md), and the
other commands take a few of them too, such as `--threads`.
"""
DETAILED = ("extract", "eval", "tune")
SETTINGS = {flag(name) for group in GROUPS for name in group.specs()} - {"--model"}


def commands() -> dict[str, argparse.ArgumentParser]:
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        main([])
    (found,) = parse.call_args.args[0]._subparsers._group_actions
    return found.choices


def table(head: list[str], rows: list[list[str]]) -> str:
    first, *rest = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [head, *rows])
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def usage(name: str, parser: argparse.ArgumentParser) -> str:
    operands = [action.metavar or action.dest.upper() for action in parser._actions if not action.option_strings]
    return f"`{' '.join([name, *operands])}`"


def spelling(action: argparse.Action) -> str:
    names = ", ".join(action.option_strings)
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    value = "FLAG..." if action.nargs == argparse.REMAINDER else value
    return f"`{names}`" if action.nargs == 0 else f"`{names} {value}`"


def flag_sections(parsers: dict[str, argparse.ArgumentParser]) -> list[str]:
    """A flag that means the same to several commands is listed once, under all of their names."""
    takers = defaultdict(list)
    for name in DETAILED:
        for action in parsers[name]._actions:
            if action.option_strings and not {"--help", *SETTINGS} & {*action.option_strings}:
                takers[spelling(action), action.help % vars(action)].append(name)
    rows = defaultdict(list)
    for row, names in takers.items():
        rows[", ".join(names)].append(list(row))
    return [f"## {names}\n\n{table(['Flag', 'Meaning'], rows[names])}" for names in sorted(rows, key=len, reverse=True)]


if __name__ == "__main__":
    parsers = commands()
    summary = table(["Command", "Use it to"], [[usage(name, each), each.description] for name, each in parsers.items()])
    print(INTRODUCTION, "\n\n".join([summary, *flag_sections(parsers)]), sep="\n")
