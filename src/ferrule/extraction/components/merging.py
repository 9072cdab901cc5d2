"""Makes one record of those that the parts of a long text gave. docs/extraction.md states the rule."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ferrule.constraints.schema.parts import alternatives, members_of_any
from ferrule.constraints.schema.places import Place
from ferrule.extraction.document import Document
from ferrule.extraction.locating import locate
from ferrule.extraction.record import Record, Span, leaves


def located(record: Record, part: Document) -> Record:
    """With spans in the whole text. Any string that stands in the part tells where its item is, even no quote."""
    strings = [(path, value) for path, value in leaves(record.data) if isinstance(value, str)]
    spans = locate(part.text, strings).items()
    return record.with_spans({path: ((part.start + start, part.start + end),) for path, ((start, end),) in spans})


def merged(offers: Sequence[Record], places: list[Place]) -> Record:
    stated, least = [offer for offer in offers if not offer.is_empty], min(offer.score for offer in offers)
    if all(isinstance(offer.data, dict) for offer in stated or offers):
        members = defaultdict[str, list[Record]](list)
        for key, member in (each for offer in offers for each in offer.members.items()):
            members[key].append(member)
        return Record.of_fields({key: merged(own, members_of_any(places, key)) for key, own in members.items()})
    if not stated:
        return replace(min(offers, key=lambda offer: (offer.is_left_out, offer.data is None)), score=least)
    if all(isinstance(offer.data, list) for offer in stated) and not _any_has(places, "prefixItems"):
        return Record.of_items(_items(stated, _any_has(places, "uniqueItems")), least)
    return elected(stated, _json)


def elected(offers: Sequence[Record], meaning: Callable[[Record], str]) -> Record:
    """The value whose offers have the most score together. Its own falls by the share that its rivals have."""
    camps = defaultdict[str, list[Record]](list)
    for offer in sorted(offers, key=lambda offer: -offer.score):
        camps[meaning(offer).casefold()].append(offer)
    winners, *others = sorted(camps.values(), key=lambda camp: -_total(camp))
    score = winners[0].score and winners[0].score * _total(winners) / _total(offers)
    return replace(winners[0], score=score, rivals=tuple(camp[0].data for camp in others))


def _items(offers: Sequence[Record], is_set: bool) -> list[Record]:
    """An item is known by where its strings stand, so that one which the text has twice stays twice."""
    placed = {_json(item) for offer in offers for item in offer.members.values() if _spans(item)}
    kept, last, seen = list[Record](), list[Record](), set[str]()
    for offer in offers:
        fresh = [
            item
            for item in offer.members.values()
            if not any(_covers(other, item) for other in last)
            and not (_json(item) in seen and (is_set or not _spans(item)))
            and (_spans(item) or _json(item) not in placed)
        ]
        # An item at the end of a part may have been cut short.
        kept += [other for other in last if not any(_covers(item, other) for item in fresh)]
        last = fresh
        seen.update(map(_json, fresh))
    return kept + last


def _covers(item: Record, other: Record) -> bool:
    outer, inner = _spans(item), _spans(other)
    return bool(inner) and all(any(start <= first and last <= end for start, end in outer) for first, last in inner)


def _spans(record: Record) -> list[Span]:
    return [span for _, value in record.values() for span in value.spans]


def _total(offers: Sequence[Record]) -> float:
    return sum(offer.score for offer in offers)


def _json(record: Record) -> str:
    return json.dumps(record.data, sort_keys=True, ensure_ascii=False)


def _any_has(places: list[Place], keyword: str) -> bool:
    return any(each.schema.get(keyword) for place in places for each in alternatives(place))
