"""Makes one record of those that the parts of a long text gave. docs/extraction.md states the rule."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import JsonValue

from ferrule.constraints.schema.parts import alternatives, members, quotes_in
from ferrule.constraints.schema.places import Place
from ferrule.core.types import Json
from ferrule.tasks.evidence import Certainty, Span, SpanFinder


@dataclass(frozen=True)
class PartRecord:
    span: Span
    data: JsonValue  # with quotes for its dates and amounts
    certainty: Certainty | None


@dataclass(frozen=True)
class Merged:
    data: JsonValue
    certainty: Certainty | None
    spans: dict[str, tuple[Span, ...]]  # by field, into the whole text


@dataclass(frozen=True)
class _Offer:
    """A value from one part, or from several once it is merged."""

    value: Any
    prob: float
    part: int = -1
    spans: tuple[Span, ...] = ()


def merge(text: str, parts: Sequence[PartRecord], schema: Json) -> Merged:
    merger, root = _Merger(text, parts), [Place.root(schema)]
    certainties = [part.certainty or Certainty(1, {}, 1) for part in parts]
    offers = [_Offer(part.data, certainties[index].whole, index) for index, part in enumerate(parts)]
    fields: dict[str, _Offer] = {}
    if records := [offer for offer in offers if isinstance(offer.value, dict)]:
        for name in _keys(records, root):
            own = [replace(offer, prob=certainties[offer.part].of_field(name)) for offer in records]
            fields[name] = merger.member(own, root, name)
        whole = _Offer({name: each.value for name, each in fields.items()}, math.prod(f.prob for f in fields.values()))
    else:
        whole = merger.merged(offers, root)
    certainty = Certainty(whole.prob, {name: each.prob for name, each in fields.items()}, 1)
    is_known = all(part.certainty for part in parts)
    return Merged(whole.value, certainty if is_known else None, {name: each.spans for name, each in fields.items()})


class _Merger:
    def __init__(self, text: str, parts: Sequence[PartRecord]) -> None:
        self._finders = [(SpanFinder(text[slice(*part.span)]), part.span[0]) for part in parts]

    def merged(self, offers: list[_Offer], places: list[Place]) -> _Offer:
        stated = [offer for offer in offers if not _is_empty(offer.value)]
        if not stated:
            empty = next((offer.value for offer in offers if offer.value is not None), None)
            return _Offer(empty, min(offer.prob for offer in offers))
        if all(isinstance(offer.value, dict) for offer in stated):
            inner = {key: self.member(stated, places, key) for key in _keys(stated, places)}
            spans = tuple(span for each in inner.values() for span in each.spans)
            data = {key: each.value for key, each in inner.items()}
            return _Offer(data, min(each.prob for each in inner.values()), spans=spans)
        if all(isinstance(offer.value, list) for offer in stated) and not _any_has(places, "prefixItems"):
            items = self._items(stated, places)
            spans = tuple(span for item in items for span in item.spans)
            return _Offer([item.value for item in items], min(offer.prob for offer in offers), spans=spans)
        best = max(stated, key=lambda offer: offer.prob)
        agreeing = sum(offer.prob for offer in stated if offer.value == best.value)
        share = agreeing / sum(offer.prob for offer in stated) if agreeing else 0
        return replace(self._located(best, places), prob=best.prob * share)

    def member(self, offers: list[_Offer], places: list[Place], key: str) -> _Offer:
        inner = [replace(offer, value=offer.value[key]) for offer in offers if key in offer.value]
        return self.merged(inner, _members(places, key))

    def _items(self, offers: list[_Offer], places: list[Place]) -> list[_Offer]:
        """An item with quotes is known by where they stand, so that one which the text has twice stays twice."""
        item_places, is_set = _members(places, 0), _any_has(places, "uniqueItems")
        kept, last, seen = list[_Offer](), list[_Offer](), set[str]()
        for offer in offers:
            items = [self._located(replace(offer, value=value), item_places) for value in offer.value]
            fresh = [
                item
                for item in items
                if not any(_covers(other, item) for other in last)
                and not ((is_set or not item.spans) and _key(item) in seen)
            ]
            # An item at the end of a part may have been cut short.
            kept += [other for other in last if not any(_covers(item, other) for item in fresh)]
            last = fresh
            seen.update(map(_key, fresh))
        return kept + last

    def _located(self, offer: _Offer, places: list[Place]) -> _Offer:
        finder, start = self._finders[offer.part]
        spans = finder.spans(quotes_in(offer.value, places))
        return replace(offer, spans=tuple((start + first, start + last) for first, last in spans))


def _is_empty(value: object) -> bool:
    """What a model writes when its part does not say."""
    return value is None or value is False or value in ("", [], {})


def _covers(item: _Offer, other: _Offer) -> bool:
    inside = (any(start <= first and last <= end for start, end in item.spans) for first, last in other.spans)
    return bool(other.spans) and all(inside)


def _key(item: _Offer) -> str:
    return json.dumps(item.value, sort_keys=True)


def _keys(offers: list[_Offer], places: list[Place]) -> list[str]:
    """In the schema's order."""
    given = dict.fromkeys(key for offer in offers for key in offer.value)
    listed = (key for place in places for each in alternatives(place) for key in each.schema.get("properties", ()))
    return list(dict.fromkeys([*filter(given.__contains__, listed), *given]))


def _members(places: list[Place], key: str | int) -> list[Place]:
    return [each for place in places for each in members(place, key)]


def _any_has(places: list[Place], keyword: str) -> bool:
    return any(each.schema.get(keyword) for place in places for each in alternatives(place))
