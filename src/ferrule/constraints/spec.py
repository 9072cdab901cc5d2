"""A constraint as plain data, whatever its spelling was. It is also the key of the cache."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from ferrule.model.formats.notations import Notation

Kind = Literal["json", "regex", "choice", "grammar", "tags"]

FLEXIBLE_WHITESPACE = r"[ \t\n\r]{0,20}"


class ConstraintError(ValueError):
    """Why a constraint cannot be enforced, or why a text does not satisfy it."""


@dataclass(frozen=True)
class Narrowing:
    """A rewrite that leaves out documents which the constraint allows."""

    pointer: str
    keyword: str
    loss: str


@dataclass(frozen=True)
class Spec:
    kind: Kind
    source: str  # JSON text
    whitespace: str | None = None  # a pattern for the gaps in JSON; None is one space after each comma and colon
    for_pydantic: bool = True
    quotable: tuple[str, ...] | None = None  # what `x-quote` strings are spans of; None leaves them free
    spares_odd_tools: bool = False  # a tool whose schema cannot be compiled is left to the final check
    notation: Notation | None = None  # of the tools' arguments, if it is not JSON
    reserved_starts: tuple[str, ...] = ()  # the answer's free text begins with none of these

    @property
    def value(self) -> Any:
        return json.loads(self.source)
