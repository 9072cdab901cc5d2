"""What components find in a text: data, and for each path in it the value's spans, score and source."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import JsonValue

Path = tuple[str | int, ...]  # such as ("lines", 2, "price")
Span = tuple[int, int]  # the first character, and the one after the last
Spans = Mapping[Path, tuple[Span, ...]]


@dataclass(frozen=True)
class Record:
    """Each member of an object or a list is a record too. A field that it has no member for is unknown, not empty."""

    data: Any  # with quotes for its dates and amounts
    score: float = 1.0  # a probability before calibration; NaN from a server that gives none
    source: str = ""
    spans: tuple[Span, ...] = ()
    members: Mapping[Any, Record] = field(default_factory=dict)  # by key or index
    is_left_out: bool = False  # of its object's data, which is known to have no such key
    is_unfamiliar: bool = False  # its text is unlike the examples, so its score says little
    rivals: tuple[JsonValue, ...] = ()  # what other parts of the text gave
    label_probs: tuple[tuple[JsonValue, float], ...] = ()  # of all the labels that it was chosen among

    @classmethod
    def of(cls, data: JsonValue, score: float, source: str, scores: Mapping[Path, float] | None = None) -> Record:
        """A value that `scores` lacks has the score of what it stands in."""

        def at(path: Path, value: JsonValue, own: float) -> Record:
            own = (scores or {}).get(path, own)
            return cls(value, own, source, members={key: at((*path, key), each, own) for key, each in _members(value)})

        return at((), data, score)

    @classmethod
    def of_fields(cls, fields: Mapping[str, Record], score: float | None = None) -> Record:
        data = {name: each.data for name, each in fields.items() if not each.is_left_out}
        return cls(data, math.prod(each.score for each in fields.values()) if score is None else score, members=fields)

    @classmethod
    def of_items(cls, items: Iterable[Record], score: float) -> Record:
        members = dict(enumerate(items))
        return cls([each.data for each in members.values()], score, members=members)

    @property
    def is_empty(self) -> bool:
        """What a model writes where its text does not say."""
        return self.data is None or self.data is False or self.data in ("", [], {})

    def only(self, names: Iterable[str]) -> Record:
        """In that order."""
        kept = {name: self.members[name] for name in names if name in self.members}
        return Record.of_fields(kept, self.score if len(kept) == len(self.members) else None)

    def unfamiliar(self) -> Record:
        return replace(self, members={name: replace(own, is_unfamiliar=True) for name, own in self.members.items()})

    def overruled(self, fields: Mapping[str, JsonValue]) -> Record:
        """With other values for these fields, which are the less likely the surer it was of its own."""
        others = {
            name: Record.of(value, 1 - self.members[name].score, self.members[name].source)
            for name, value in fields.items()
        }
        return Record.of_fields({**self.members, **others}, self.score)

    def values(self, path: Path = ()) -> Iterator[tuple[Path, Record]]:
        """Its strings, numbers and booleans, in order."""
        if isinstance(self.data, str | int | float):
            yield path, self
        for key, member in self.members.items():
            yield from member.values((*path, key))

    def with_spans(self, spans: Spans, path: Path = ()) -> Record:
        members = {key: member.with_spans(spans, (*path, key)) for key, member in self.members.items()}
        return replace(self, spans=spans.get(path, self.spans), members=members)


def slot_of(path: Path) -> Path:
    """The same for every item of a list."""
    return tuple(step if isinstance(step, str) else 0 for step in path)


def leaves(data: object, path: Path = ()) -> Iterator[tuple[Path, JsonValue]]:
    """The strings, numbers and booleans in plain data, in order."""
    if isinstance(data, str | int | float):
        yield path, data
    for key, member in _members(data):
        yield from leaves(member, (*path, key))


def _members(data: object) -> Iterable[tuple[str | int, JsonValue]]:
    return data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
