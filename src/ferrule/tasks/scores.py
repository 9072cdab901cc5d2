"""How near records come to their labels. A record is taken as a set of facts, each a field with one of its values."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from ferrule.tasks.examples import Example
from ferrule.tasks.pipeline import Record

WHOLE_RECORD = "(record)"  # the one field of a record that is no object
CONFIDENCE_DIGITS = 6  # as `extract` writes it, so that a threshold found by `eval` marks the same rows

Fact = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Mark:
    """One record beside its label."""

    wanted: set[Fact]
    given: set[Fact]
    absent: set[str]  # the fields that the label leaves empty
    has_failed: bool

    @property
    def is_right(self) -> bool:
        return not self.has_failed and self.wanted == self.given

    @property
    def wrong_fields(self) -> set[str]:
        return {name for name, _ in self.wanted ^ self.given}

    @property
    def filled(self) -> set[str]:
        """The absent fields that were given a value."""
        return self.absent & {name for name, _ in self.given}


@dataclass(frozen=True, kw_only=True)
class Scores:
    f1: float  # over all facts; where there are none, the share of records right
    records_right: float
    absent_but_filled: float | None  # None if no label leaves a field empty


def score(examples: Sequence[Example], records: Sequence[Record]) -> Scores:
    marks = [mark(example, record) for example, record in zip(examples, records, strict=True)]
    f1, absent = f1_over([(each.wanted, each.given) for each in marks]), sum(len(each.absent) for each in marks)
    records_right = sum(each.is_right for each in marks) / max(len(marks), 1)
    return Scores(
        f1=records_right if f1 is None else f1,
        records_right=records_right,
        absent_but_filled=sum(len(each.filled) for each in marks) / absent if absent else None,
    )


def f1_over(pairs: Sequence[tuple[set[Fact], set[Fact]]]) -> float | None:
    """Each pair has the facts wanted and those given. None if there is no fact at all."""
    stated = sum(len(wanted) + len(given) for wanted, given in pairs)
    return 2 * sum(len(wanted & given) for wanted, given in pairs) / stated if stated else None


def mark(example: Example, record: Record, names: Collection[str] = ()) -> Mark:
    """Any of `names` that the label leaves out is absent too."""
    wanted, has_failed = facts(example.data), record.error is not None
    absent = {*fields_of(example.data), *names} - {name for name, _ in wanted}
    return Mark(wanted=wanted, given=set() if has_failed else facts(record.data), absent=absent, has_failed=has_failed)


def facts(data: JsonValue) -> set[Fact]:
    """Null and empty lists state nothing."""
    return {(name, comparable(each)) for name, value in fields_of(data).items() for each in values_of(value)}


def fields_of(data: JsonValue) -> dict[str, JsonValue]:
    return data if isinstance(data, dict) else {WHOLE_RECORD: data}


def values_of(value: JsonValue) -> list[JsonValue]:
    return [each for each in (value if isinstance(value, list) else [value]) if each is not None]


def comparable(value: JsonValue) -> str:
    """The same for values that differ only in case, outer spaces, the order of keys, empty members, or as 1 and 1.0."""
    plain = _canonical(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False, sort_keys=True)


def _canonical(value: JsonValue) -> JsonValue:
    match value:
        case str():
            return value.strip().lower()
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_canonical(each) for each in value]
        case dict():
            return {name: _canonical(member) for name, member in value.items() if member not in (None, [])}
    return value
