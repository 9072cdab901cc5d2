"""How a setting is declared. Its check, its flag and its row in the docs all follow from the declaration."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ferrule.core.errors import StartupError


@dataclass(frozen=True)
class Limit:
    allows: Callable[[Any], bool]
    wanted: str  # follows "give"


POSITIVE = Limit(lambda value: isinstance(value, int) and value >= 1, "a whole number of at least 1")


def up_to(most: int) -> Limit:
    return Limit(lambda value: 0 < value <= most, f"a number above 0 and up to {most}")


def at_least(least: int) -> Limit:
    return Limit(lambda value: value >= least, f"at least {least}")


class Unstated(int):
    """A default that a runner may replace. The same number from a user stands."""


@dataclass(frozen=True)
class Spec:
    default: Any
    meaning: str
    default_text: str | None = None  # where the default's value alone would not tell
    choices: Sequence[object] = ()
    limit: Limit | None = None
    # The rest concern only the command line.
    metavar: str | None = None
    aliases: Sequence[str] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)  # other spellings of the choices
    variables: Sequence[str] = ()  # of the environment; the first that is set stands in for the flag
    negatable: bool = False  # has a --no- flag, as does any switch that is on by default

    @property
    def shown_default(self) -> str:
        return ", or else ".join([*self.variables, self.default_text or self._default_value()])

    def _default_value(self) -> str:
        if isinstance(self.default, bool):
            return "on" if self.default else "off"
        if isinstance(self.default, tuple | dict | None):
            return " ".join(self.default or ["none"])
        return str(self.default).removesuffix(".0")


def setting(default: Any, meaning: str, *, secret: bool = False, **details: Any) -> Any:
    """A dataclass field. `details` are the other fields of `Spec`."""
    metadata = {"spec": Spec(default, meaning, **details)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Group:
    """Settings that stand under one title in `--help` and in the docs."""

    title: ClassVar[str]

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {each.name: each.metadata["spec"] for each in dataclasses.fields(cls) if "spec" in each.metadata}

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            value = getattr(self, name)
            if spec.choices and value != spec.default:
                check_choice(name, value, spec.choices)
            if spec.limit and value is not None and not spec.limit.allows(value):
                raise StartupError(f"{flag(name)} is {value!r}; give {spec.limit.wanted}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise StartupError(f"{flag(name)} is {value!r}; choose one of {', '.join(map(str, choices))}.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
