"""`--versus`: the flags after it make a second setup out of the first."""

from __future__ import annotations

import argparse
import re
import shlex

from ferrule.cli.setups import declare_setup
from ferrule.core.errors import StartupError
from ferrule.core.setting_spec import flag
from ferrule.core.settings import DEFAULT_MODEL

_UNSET = object()
_OF_A_PROMPT = ("examples", "instructions", "show_schema", "thinking")
_OF_AN_ENGINE = ("threads", "max_model_len", "device")
# What a flag of the second setup takes away from the first, since the two cannot go together.
_DISPLACES = {
    "tuned": (*_OF_A_PROMPT, "model", "url", "api_key", "encoder"),
    "url": (*_OF_AN_ENGINE, "model", "api_key", "tuned"),
    **dict.fromkeys((*_OF_A_PROMPT, "model"), ("tuned",)),
    "schema": ("tuned", "fields"),
    "fields": ("tuned", "schema"),
}


def setups_of(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[argparse.Namespace]:
    """The options of each setup. Whatever else follows --versus goes into `options`."""
    if options.versus is None:
        return [options]
    own = _setup_parser(parser)
    defaults = vars(own.parse_args([]))
    parsed, others = own.parse_known_args(options.versus, argparse.Namespace(**dict.fromkeys(defaults, _UNSET)))
    if "--versus" in others:
        raise StartupError("Two setups can be compared, so give --versus once.")
    parser.parse_args(others, options)
    if not (given := {name: value for name, value in vars(parsed).items() if value is not _UNSET}):
        raise StartupError("--versus needs the flags that differ in the second setup, such as --examples or --tuned.")
    displaced = {other: defaults[other] for name in given for other in _DISPLACES.get(name, ())}
    return [options, argparse.Namespace(**vars(options) | displaced | given)]


def described(parser: argparse.ArgumentParser, options: argparse.Namespace) -> str:
    """The flags that give this setup, without its key."""
    defaults = vars(_setup_parser(parser).parse_args([]))
    values = {name: getattr(options, name) for name in defaults if name != "api_key"}
    if not (options.url or options.tuned):
        values["model"] = options.model or DEFAULT_MODEL
    if options.url:
        values["url"] = re.sub("//[^/]*@", "//", options.url)
    return " ".join(
        f"{flag(name)} {shlex.quote(str(value))}" for name, value in values.items() if value != defaults[name]
    )


def _setup_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    own = type(parser)(prog=parser.prog, add_help=False, allow_abbrev=False)
    declare_setup(own)
    return own
