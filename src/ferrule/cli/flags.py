"""From declared settings to flags, and from parsed flags back to settings."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from ferrule.core.setting_spec import Group, Spec, flag
from ferrule.model.formats import PARSER_CHOICES

G = TypeVar("G", bound=Group)

_MANY = {"nargs": "+", "action": "extend"}
_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def add_group(parser: argparse.ArgumentParser, group: type[Group]) -> argparse._ArgumentGroup:
    section = parser.add_argument_group(group.title.lower())
    for name in group.specs():
        add_flag(section, group, name)
    return section


def add_flag(section: argparse._ArgumentGroup, group: type[Group], name: str, **overrides: Any) -> None:
    """A flag that is left out parses as None, so the default stays with the setting."""
    spec = group.specs()[name]
    text = f"{spec.meaning} (default: {spec.shown_default})".replace("`", "").replace("%", "%%")
    options = _syntax(name, spec, _types(group)[name]) | overrides
    section.add_argument(flag(name), *spec.aliases, default=None, help=text, **options)


def filled(group: type[G], given: Mapping[str, Any]) -> G:
    """Each setting comes from `given`, or else from its environment variables, or else has its default."""
    values = {}
    for name, spec in group.specs().items():
        if given.get(name) is not None:
            values[name] = given[name]
        elif text := next(filter(None, map(os.environ.get, spec.variables)), None):
            values[name] = [text] if _types(group)[name] == Sequence[str] else text
    return group(**values)


def choices_of(name: str, spec: Spec) -> list[object]:
    return list(PARSER_CHOICES.get(name, spec.choices))


def _syntax(name: str, spec: Spec, kind: object) -> dict[str, Any]:
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction if spec.default or spec.negatable else "store_true"}
    options: dict[str, Any] = {"metavar": spec.metavar}
    if name == "allowed_origins":  # one argument, as vLLM takes it
        return options | {"type": _origins}
    if kind == Sequence[str]:
        return options | _MANY
    if kind == Mapping[str, str]:
        return options | _MANY | {"type": _named_path}
    if kind == Mapping[str, Any]:
        return options | {"type": _json_object}
    scalar = (get_args(kind) or [kind])[0]  # of `X | None`, the X
    if scalar not in (str, int, float):
        raise TypeError(f"The setting {name} is a {kind}, which no flag can give.")
    if choices := choices_of(name, spec):
        return {"choices": choices, "type": (lambda text: spec.synonyms.get(text, text)) if spec.synonyms else scalar}
    return {"type": scalar, "metavar": spec.metavar or ("N" if scalar is int else None)}


def _json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("should be a JSON object")
    return value


def _named_path(text: str) -> tuple[str, str]:
    if not text.startswith("{"):
        name, _, path = text.partition("=")
        return name, path or name
    entry = _json_object(text)
    match [entry.get(key, entry.get(f"lora_{key}")) for key in ("name", "path")]:
        case [str(name), str(path)]:
            return name, path
    raise argparse.ArgumentTypeError("needs a name and a path")


def _origins(text: str) -> list[str]:
    origins = json.loads(text) if text.startswith("[") else text.split(",")
    return [str(origin).strip().removesuffix("/") for origin in origins]
