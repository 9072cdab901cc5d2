"""What kind of value a record's field holds, and so which components can fill it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from pydantic import JsonValue

from ferrule.constraints.schema.logic import ASSERTIONS
from ferrule.constraints.schema.parts import alternatives, description_of, is_quote, items_of, listed_values, type_names
from ferrule.constraints.schema.places import Place
from ferrule.extraction.record import Path

_LISTING = {"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "items", "uniqueItems", "minItems", "maxItems"}
_SHORTEST_TOPIC = 4  # letters, on average; codes such as USD mean little to an encoder
_MOST_PARTS = 100


@dataclass(frozen=True)
class Shape:
    """A string; a list, which has an `item`; or an object, which has `members`."""

    takes_null: bool
    item: Shape | None = None
    members: Mapping[str, Shape] = field(default_factory=dict)

    def slots(self, path: Path) -> list[Path]:
        """The paths of its strings, with 0 for every index."""
        if self.item:
            return self.item.slots((*path, 0))
        return [slot for key, member in self.members.items() for slot in member.slots((*path, key))] or [path]


@dataclass(frozen=True, kw_only=True)
class Field:
    topic: str  # its name in words, and its description
    is_required: bool
    is_list: bool
    item_counts: tuple[int, int | None]  # of a list: the least and the most
    empty: tuple[JsonValue, ...]  # null or [], if the field may be empty
    labels: tuple[JsonValue, ...]  # all of its values, if they are listed
    choices: tuple[JsonValue, ...]  # its labels or those of its items but for null, if there is a choice to make
    label_texts: tuple[str, ...]  # for each choice, its name in words and its description; empty if one has neither
    shape: Shape | None  # if it holds only strings
    holds_quotes: bool  # a quote or a list of them, as the model writes it
    takes_any_words: bool  # as they stand, with no pattern; dates and amounts have one
    quotes_in_items: bool  # a list of objects with quotes
    item_members: tuple[str, ...]  # of a list of objects
    lists_quotes: bool  # and the schema does not say whether they may repeat

    @property
    def may_be_missing(self) -> bool:
        return bool(self.empty) or not self.is_required

    @property
    def has_topics(self) -> bool:
        return sum(map(len, self.label_texts)) > _SHORTEST_TOPIC * len(self.label_texts)

    def new_empty(self) -> tuple[JsonValue, ...]:
        return deepcopy(self.empty)


def in_words(name: object) -> str:
    """Empty for a name without letters."""
    if not isinstance(name, str) or not any(map(str.isalpha, name)):
        return ""
    return re.sub(r"[_\W]+|(?<=[a-z])(?=[A-Z])", " ", name).strip()


def read_field(
    name: str, place: Place, written: Place, is_required: bool, allows: Callable[[JsonValue], bool]
) -> Field:
    """`written` is the same place with quotes for dates and amounts."""
    parts, is_list = alternatives(place), kinds_of(place) == {"array"}
    lists = [part for part in alternatives(written) if "array" in type_names(part)]
    held = items_of(lists[0]) if is_list and len(lists) == 1 else written  # what each of its values is
    labels, texts = labels_of(held), _label_texts(held)
    is_choice = len(labels) > 1 and _takes_each_label(place) and _takes_each_label(held)
    choices = tuple(label for label in labels if label is not None and is_choice)
    label_texts = tuple(texts[json.dumps(choice)] for choice in choices)
    empties: list[JsonValue] = [None] if takes_null(place) else []
    empties += [[]] if "array" in kinds_of(place) else []
    holds_quotes = kinds_of(held) == {"string"} and is_quote(held)
    return Field(
        topic=": ".join(filter(None, [in_words(name) or name, description_of(place)])),
        is_required=is_required,
        is_list=is_list,
        item_counts=(lists[0].schema.get("minItems", 0), lists[0].schema.get("maxItems")) if is_list else (0, None),
        empty=tuple(filter(allows, empties))[:1],
        labels=() if is_list else labels,
        choices=choices,
        label_texts=label_texts if all(label_texts) else (),
        shape=_shape(written, iter(range(_MOST_PARTS))),
        holds_quotes=holds_quotes,
        takes_any_words=holds_quotes and not any("pattern" in part.schema for part in alternatives(held)),
        quotes_in_items=is_list and any(map(is_quote, members_of(held).values())),
        item_members=tuple(members_of(held)) if is_list else (),
        lists_quotes=any(is_quote(items_of(part)) for part in parts)
        and not any("uniqueItems" in part.schema for part in parts),
    )


def kinds_of(place: Place) -> set[str]:
    return {kind for part in alternatives(place) for kind in type_names(part)} - {"null"}


def takes_null(place: Place) -> bool:
    return any(None in values for _, values in _listed(place))


def _listed(place: Place) -> Iterator[tuple[Place, list[object]]]:
    for part in alternatives(place):
        values = listed_values(part) or []
        booleans = [True, False] if "boolean" in type_names(part) and not values else []
        yield part, [*values, *booleans, *([None] if "null" in type_names(part) else [])]


def labels_of(place: Place) -> tuple[JsonValue, ...]:
    parts = alternatives(place)
    if is_quote(place) or any(
        set(type_names(part)) - {"boolean", "null"} and not listed_values(part) for part in parts
    ):
        return ()
    return tuple(map(json.loads, dict.fromkeys(json.dumps(value) for _, values in _listed(place) for value in values)))


def _takes_each_label(place: Place) -> bool:
    """Any other keyword may rule some of them out."""
    schemas = [part.schema for part in alternatives(place)]
    return all(ASSERTIONS.intersection(each) <= _LISTING and len(each.get("allOf", ())) < 2 for each in schemas)


def _label_texts(place: Place) -> dict[str, str]:
    """A branch that allows one value describes that value."""
    return {
        json.dumps(value): ": ".join(filter(None, [in_words(value), description_of(part) if len(values) == 1 else ""]))
        for part, values in _listed(place)
        for value in values
    }


def _is_text(place: Place) -> bool:
    return kinds_of(place) == {"string"} and not labels_of(place)


def _shape(place: Place, budget: Iterator[int]) -> Shape | None:
    """Each part takes one from the budget, which ends a recursive schema."""
    if next(budget, None) is None:
        return None
    if _is_text(place):
        return Shape(takes_null(place))
    lists = [part for part in alternatives(place) if "array" in type_names(part)]
    if kinds_of(place) == {"array"} and len(lists) == 1 and "prefixItems" not in lists[0].schema:
        item = _shape(items_of(lists[0]), budget)
        return item and Shape(takes_null(place), item=item)
    members = {key: _shape(each, budget) for key, each in members_of(place).items()}
    shapes = {key: each for key, each in members.items() if each}
    return Shape(takes_null(place), members=shapes) if shapes and len(shapes) == len(members) else None


def members_of(place: Place) -> dict[str, Place]:
    """Of one plain object."""
    objects = [part for part in alternatives(place) if isinstance(part.schema.get("properties"), dict)]
    if kinds_of(place) != {"object"} or len(objects) != 1:
        return {}
    return {key: objects[0].child("properties", key) for key in objects[0].schema["properties"]}
