"""Makes one record of those that the parts of a long text gave. docs/extraction.md states the rule."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ferrule.constraints.schema.parts import alternatives, members_of_any, quotes_in
from ferrule.constraints.schema.places import Place
from ferrule.core.errors import brief
from ferrule.core.types import Json
from ferrule.extraction.certainty import Certainty
from ferrule.extraction.components.component import Prediction
from ferrule.extraction.locating import Spans, locate
from ferrule.extraction.record import Reply, Span, leaves


@dataclass(frozen=True)
class _Offer:
    """A value from one part, or from several once it is merged."""

    value: Any
    prob: float
    spans: Spans = field(default_factory=dict)  # of its strings, by their paths in it
    rivals: tuple[object, ...] = ()  # what other parts said instead

    def member(self, key: str | int) -> _Offer:
        return _Offer(self.value[key], self.prob, {path[1:]: own for path, own in self.spans.items() if path[0] == key})

    @property
    def places(self) -> list[Span]:
        return [span for own in self.spans.values() for span in own]


def merge(text: str, parts: Sequence[tuple[Span, Prediction]], schema: Json) -> Prediction:
    root, certainties = [Place.root(schema)], [part.certainty or Certainty(1, {}) for _, part in parts]
    offers = [
        _Offer(part.data, own.whole, _located(text, span, part.data))
        for (span, part), own in zip(parts, certainties, strict=True)
    ]
    fields: dict[str, _Offer] = {}
    if records := [
        (offer, own) for offer, own in zip(offers, certainties, strict=True) if isinstance(offer.value, dict)
    ]:
        for name in _keys([offer for offer, _ in records], root):
            fields[name] = _member([replace(offer, prob=own.of_field(name)) for offer, own in records], root, name)
        whole = replace(_object(fields), prob=math.prod(each.prob for each in fields.values()))
    else:
        whole = _merged(offers, root)
    replies = [part.reply for _, part in parts if part.reply]
    certainty = Certainty(whole.prob, {name: each.prob for name, each in fields.items()})
    return Prediction(
        data=whole.value,
        sources=parts[0][1].sources,
        certainty=certainty if all(part.certainty for _, part in parts) else None,
        spans={path: whole.spans[path] for path, _ in quotes_in(whole.value, root) if path in whole.spans},
        reply=Reply(
            text=json.dumps(whole.value, ensure_ascii=False),
            prompt_tokens=sum(each.prompt_tokens or 0 for each in replies) or None,
            completion_tokens=sum(each.completion_tokens or 0 for each in replies) or None,
        ),
        doubts={
            name: f"{name} needs review: another part of the text gave {brief(each.rivals[0])}"
            for name, each in fields.items()
            if each.rivals
        },
        is_merged=True,
    )


def _located(text: str, part: Span, data: object) -> Spans:
    """Any string that stands in the part tells where its item is, even one that is no quote."""
    spans = locate(text[slice(*part)], [(path, value) for path, value in leaves(data) if isinstance(value, str)])
    return {path: tuple((part[0] + start, part[0] + end) for start, end in own) for path, own in spans.items()}


def _merged(offers: list[_Offer], places: list[Place]) -> _Offer:
    stated = [offer for offer in offers if not _is_empty(offer.value)]
    if not stated:
        empty = next((offer.value for offer in offers if offer.value is not None), None)
        return _Offer(empty, min(offer.prob for offer in offers))
    if all(isinstance(offer.value, dict) for offer in stated):
        return _object({key: _member(stated, places, key) for key in _keys(stated, places)})
    if all(isinstance(offer.value, list) for offer in stated) and not _any_has(places, "prefixItems"):
        items = _items(stated, _any_has(places, "uniqueItems"))
        spans = {(index, *path): own for index, item in enumerate(items) for path, own in item.spans.items()}
        return _Offer([item.value for item in items], min(offer.prob for offer in offers), spans)
    best = max(stated, key=lambda offer: offer.prob)
    agreeing = sum(offer.prob for offer in stated if offer.value == best.value)
    share = agreeing / sum(offer.prob for offer in stated) if agreeing else 0
    return replace(
        best, prob=best.prob * share, rivals=tuple(each.value for each in stated if each.value != best.value)
    )


def _member(offers: list[_Offer], places: list[Place], key: str) -> _Offer:
    return _merged([offer.member(key) for offer in offers if key in offer.value], members_of_any(places, key))


def _object(members: dict[str, _Offer]) -> _Offer:
    return _Offer(
        {key: each.value for key, each in members.items()},
        min((each.prob for each in members.values()), default=1),
        {(key, *path): own for key, each in members.items() for path, own in each.spans.items()},
        tuple(rival for each in members.values() for rival in each.rivals),
    )


def _items(offers: list[_Offer], is_set: bool) -> list[_Offer]:
    """An item is known by where its strings stand, so that one which the text has twice stays twice."""
    listed = [[offer.member(index) for index in range(len(offer.value))] for offer in offers]
    placed = {_key(item) for items in listed for item in items if item.spans}
    kept, last, seen = list[_Offer](), list[_Offer](), set[str]()
    for items in listed:
        fresh = [
            item
            for item in items
            if not any(_covers(other, item) for other in last)
            and not (_key(item) in seen and (is_set or not item.spans))
            and (item.spans or _key(item) not in placed)
        ]
        # An item at the end of a part may have been cut short.
        kept += [other for other in last if not any(_covers(item, other) for item in fresh)]
        last = fresh
        seen.update(map(_key, fresh))
    return kept + last


def _is_empty(value: object) -> bool:
    """What a model writes when its part does not say."""
    return value is None or value is False or value in ("", [], {})


def _covers(item: _Offer, other: _Offer) -> bool:
    inside = (any(start <= first and last <= end for start, end in item.places) for first, last in other.places)
    return bool(other.spans) and all(inside)


def _key(item: _Offer) -> str:
    return json.dumps(item.value, sort_keys=True)


def _keys(offers: list[_Offer], places: list[Place]) -> list[str]:
    """In the schema's order."""
    given = dict.fromkeys(key for offer in offers for key in offer.value)
    listed = (key for place in places for each in alternatives(place) for key in each.schema.get("properties", ()))
    return list(dict.fromkeys([*filter(given.__contains__, listed), *given]))


def _any_has(places: list[Place], keyword: str) -> bool:
    return any(each.schema.get(keyword) for place in places for each in alternatives(place))
