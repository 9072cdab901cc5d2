"""The subcommands of `ferrule`. Each imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from ferrule.cli import bench, chat, check, check_model, eval, extract, replay, serve, tune, worker
from ferrule.core.errors import FerruleError
from ferrule.core.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ferrule: {message}; see `{self.prog} --help`.\n")


def _with_dashes(argument: str) -> str:
    """vLLM takes underscores in a flag's name too."""
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument


def run(arguments: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not be UTF-8
    parser = _Parser(prog="ferrule", description="Structured output from language models.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, summary in (
        (serve, "serve a model over HTTP"),
        (extract, "turn a file of texts into records"),
        (eval, "measure how often records are right, on labelled texts"),
        (tune, "teach a model from labelled examples"),
        (chat, "talk to a model in the terminal"),
        (check, "tell whether a JSON schema is accepted"),
        (check_model, "tell whether a model would run, and what it needs"),
        (bench, "measure an OpenAI-compatible server"),
        (replay, "send a request log again and compare"),
        (worker, "run a model under NVIDIA Dynamo"),
    ):
        name = command.__name__.rpartition(".")[2].replace("_", "-")
        command.declare(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    options = parser.parse_args(list(map(_with_dashes, sys.argv[1:] if arguments is None else arguments)))
    try:
        status: int = options.run(options)
    except FerruleError as error:
        print(f"ferrule: {error}", file=sys.stderr)
        return 1
    return status
