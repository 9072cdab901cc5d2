"""How near records come to their labels. A record is taken as a set of facts, each a field with one of its values."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Outcome

WHOLE_RECORD = "(record)"  # the one field of a record that is no object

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


def mark(example: Example, record: Outcome, names: Collection[str] = ()) -> Mark:
    """Any of `names` that the label leaves out is absent too, unless no label mentions it."""
    wanted, given = facts(example.data, record.data)
    absent = {*fields_of(example.data), *names} - {name for name, _ in wanted} - example.unknown
    given = {fact for fact in given if fact[0] not in example.unknown}
    return Mark(wanted=wanted, given=given, absent=absent, has_failed=record.error is not None)


def facts(wanted: JsonValue, given: JsonValue) -> tuple[set[Fact], set[Fact]]:
    """Of a label and of a record. Each nested value is a fact. Null and empty lists state nothing."""
    ours, theirs = fields_of(wanted), fields_of(given)
    paired = {name: _stated(ours.get(name), theirs.get(name)) for name in ours | theirs}
    return (
        {(name, each) for name, (own, _) in paired.items() for each in own},
        {(name, each) for name, (_, own) in paired.items() for each in own},
    )


def _stated(wanted: JsonValue, given: JsonValue) -> tuple[set[str], set[str]]:
    """A nested value is written after its place. The items of two lists are paired so that most values agree."""
    sides = values_of(wanted), values_of(given)
    ours, theirs = ({comparable(each) for each in side if not isinstance(each, dict | list)} for side in sides)
    left, right = ([each for each in side if isinstance(each, dict | list)] for side in sides)
    for number, (one, other) in enumerate(_paired(left, right)):
        first, second = _nested(one, other)
        ours |= {f"{number}/{each}" for each in first}
        theirs |= {f"{number}/{each}" for each in second}
    return ours, theirs


def _nested(one: JsonValue, other: JsonValue) -> tuple[set[str], set[str]]:
    if isinstance(one, dict) or isinstance(other, dict):
        first, second = facts(one, other)
        return set(map(repr, first)), set(map(repr, second))
    return _stated(one, other)


def _paired(left: Sequence[JsonValue], right: Sequence[JsonValue]) -> list[tuple[JsonValue, JsonValue]]:
    """An item without a partner has None."""
    count = max(len(left), len(right))
    left, right = ([*side, *[None] * (count - len(side))] for side in (left, right))
    if count < 2 or left == right:
        return list(zip(left, right, strict=True))
    from scipy.optimize import linear_sum_assignment

    shared = [[len(set.intersection(*_nested(one, other))) for other in right] for one in left]
    return [
        (left[row], right[column]) for row, column in zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    ]


def fields_of(data: JsonValue) -> dict[str, JsonValue]:
    return data if isinstance(data, dict) else {WHOLE_RECORD: data}


def values_of(value: JsonValue) -> list[JsonValue]:
    return [each for each in (value if isinstance(value, list) else [value]) if each is not None]


def comparable(value: JsonValue) -> str:
    """The same for values that differ only in case, in outer spaces, or as 1 and 1.0."""
    if isinstance(value, str):
        return value.strip().lower()
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True)
