"""The mistakes that come again: one label taken for another, and a value put in another field."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from ferrule.core.types import Json
from ferrule.extraction.evaluation.scores import WHOLE_RECORD, Mark, comparable, fields_of, values_of
from ferrule.extraction.examples import Example
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.schema import Schema

_MOST = 10


def commonest_confusions(
    schema: Schema, examples: Sequence[Example], records: Sequence[Outcome], marks: Sequence[Mark]
) -> list[Json]:
    labelled = {WHOLE_RECORD, *(name for name, field in schema.fields.items() if field.choices)}
    counts, found = Counter[str](), dict[str, Json]()
    for example, record, mark in zip(examples, records, marks, strict=True):
        for name in () if mark.has_failed else sorted(mark.wrong_fields):
            for confusion in _swapped(name, example.data, record.data) if name in labelled else _moved(name, mark):
                counts[key := repr(confusion)] += 1
                found[key] = confusion
    return [found[key] | {"count": count} for key, count in counts.most_common(_MOST)]


def _swapped(name: str, wanted: JsonValue, given: JsonValue) -> Iterator[Json]:
    """Where several labels of a list are missed, nothing says which was taken for which."""
    right, written = (
        {comparable(each): each for each in values_of(fields_of(data).get(name))} for data in (wanted, given)
    )
    missed = [label for key, label in right.items() if key not in written] or [None]
    added = [label for key, label in written.items() if key not in right] or [None]
    if len(missed) == len(added) == 1:
        yield {"kind": "label", "field": name, "wanted": missed[0], "given": added[0]}


def _moved(name: str, mark: Mark) -> Iterator[Json]:
    added = {value for field, value in mark.given - mark.wanted if field == name}
    for home in sorted({field for field, value in mark.wanted if value in added}):
        yield {"kind": "field", "wanted": home, "given": name}
