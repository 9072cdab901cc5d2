"""Flags and files that several commands share."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ferrule.cli.flags import add_flag
from ferrule.core.errors import StartupError, first_line
from ferrule.core.setting_spec import flag
from ferrule.core.settings import DEFAULT_MODEL, Settings

SCHEMA_HELP = "a JSON schema or its file, or a Pydantic model as module:Class or file.py:Class"
API_KEY_HELP = "for --url (default: FERRULE_API_KEY, if that URL is FERRULE_URL or else 127.0.0.1:8000)"
ENGINE_FLAGS = ("threads", "max_model_len", "device")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"should be a whole number of at least 1, but is {text!r}")
    return int(text)


def declare_precision(group: argparse._ActionsContainer, meaning: str) -> None:
    group.add_argument(
        "--precision", type=_precision, metavar="P", help=f"the share of accepted rows that must be right: {meaning}"
    )


def _precision(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"should be above 0 and below 1, such as 0.95, but is {text!r}")


def declare_teacher(parser: argparse.ArgumentParser, job: str) -> argparse._ArgumentGroup:
    add = (group := parser.add_argument_group("teacher")).add_argument
    add("--teacher", metavar="URL", help=f"an OpenAI-compatible server that {job}")
    add("--teacher-model", metavar="NAME", help="default: the server's first")
    add("--teacher-api-key", metavar="KEY", help="default: FERRULE_TEACHER_API_KEY")
    return group


def declare_model_or_url(parser: argparse.ArgumentParser) -> None:
    section = parser.add_argument_group("model")
    add = section.add_argument
    add(
        "--model",
        help=f"a hub name, folder or GGUF file (default {DEFAULT_MODEL}); with --url, one that the server has",
    )
    add("--url", help="ask this OpenAI-compatible server, instead of loading the model")
    add("--api-key", help=API_KEY_HELP)
    declare_engine(section)


def declare_engine(section: argparse._ArgumentGroup) -> None:
    add_flag(section, Settings, "threads", type=positive)
    add_flag(section, Settings, "max_model_len", type=positive)
    add_flag(section, Settings, "device")


def engine_settings(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in ENGINE_FLAGS if (value := getattr(options, name)) is not None}
    if given and options.url:
        raise StartupError(f"{flag(next(iter(given)))} is the server's to set; leave it out with --url.")
    return given


def read_schema(name: str) -> object:
    """Plain data, or a class."""
    is_inline = name.lstrip().startswith("{") and not os.path.exists(name)
    if ":" in name and not is_inline and not os.path.exists(name):
        return _imported(*name.rsplit(":", 1))
    try:
        if is_inline:
            return json.loads(name)
        return json.loads(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes())
    except OSError as error:
        raise StartupError(f"{name} cannot be read ({error.strerror}); give a file with a schema.") from None
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{'The schema' if is_inline else name} is not JSON in UTF-8 or UTF-16: {error}.") from None


def _imported(module: str, attribute: str) -> object:
    path = Path(module)
    sys.path.insert(0, str(path.parent.resolve()) if path.suffix == ".py" else os.getcwd())
    try:
        return getattr(importlib.import_module(path.stem if path.suffix == ".py" else module), attribute)
    except Exception as error:  # it is the user's code
        raise StartupError(f"{module}:{attribute} cannot be imported ({first_line(error)}).") from None
