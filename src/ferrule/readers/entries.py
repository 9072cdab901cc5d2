"""What every format is read into: values by name, and where they stand."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ferrule.core.errors import StartupError, brief
from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.options import ReadOptions

MISSING = object()


class NoSuchColumn(StartupError):
    present: Sequence[str] = ()


@dataclass(frozen=True)
class Entry:
    place: str  # for messages, such as "line 3"
    fields: Mapping[str, object] = field(default_factory=dict)
    fault: str | None = None
    document: DocumentFile | None = None  # whose text has yet to be read


class Reader(Protocol):
    """Each iteration reads the input again."""

    @property
    def text_columns(self) -> Sequence[str]: ...

    def __iter__(self) -> Iterator[Entry]: ...


def plain(name: str) -> str:
    """A column's name without what differs from one typing to the next."""
    return re.sub(r"[\s_\u200b-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def look_up(value: object, name: str) -> object:
    """The member of that name, or at that dotted path, or `MISSING`."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, Mapping):
        return MISSING
    if name in value:
        return value[name]
    members = {plain(key): member for key, member in value.items()}
    if plain(name) in members:
        return members[plain(name)]
    for dot in re.finditer(r"\.", name):  # a key may have dots of its own
        key, rest = name[: dot.start()], name[dot.end() :]
        if (found := look_up(value.get(key, members.get(plain(key))), rest)) is not MISSING:
            return found
    return MISSING


def no_such_column(
    input_name: str, missing: str, present: Iterable[str], options: ReadOptions, otherwise: str = ""
) -> StartupError:
    flag = "--keep" if missing in options.keep and missing not in options.text_columns else "--column"
    advice = otherwise if flag == "--column" else ""
    names = list(present)
    error = NoSuchColumn(
        f"{input_name} has no column {missing!r}; give {flag} with one of {brief(names, 300)}{advice}."
    )
    error.present = names
    return error
