"""A record as a report shows it. Texts are cut at their spans here, since JavaScript does not count code points."""

from __future__ import annotations

import base64
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NotRequired, TypedDict

from pydantic import JsonValue

from ferrule.core.types import Json
from ferrule.readers.documents.content import DocumentFile
from ferrule.readers.documents.pool import DocumentReaders

_MOST_CHARACTERS = 100_000_000  # a browser still opens such a page in seconds
_MOST_PICTURES = 300

Part = tuple[str, list[str]]  # a piece of a text, and the fields that quote it


class Passage(TypedDict):
    caption: str
    parts: list[Part]


class CardField(TypedDict):
    name: str
    value: str
    confidence: float | None
    wanted: NotRequired[str]  # if the value is known to be wrong
    items: NotRequired[list[list[str]]]  # of a list of objects, under their members' names


class MarkedPage(TypedDict):
    number: int
    boxes: list[tuple[str, Sequence[float]]]  # each with its field


class Card(TypedDict):
    title: str
    note: str
    confidence: float | None
    tags: list[str]
    error: str | None
    passages: list[Passage]
    pages: list[MarkedPage]
    fields: list[CardField]


class Deck:
    """Keeps the least confident cards that fit a page."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str, DocumentFile | None]] = []
        self._size = self.count = 0

    def add(self, card: Card, document: DocumentFile | None = None) -> None:
        # With no "<", nothing in it can end the page's script element.
        encoded = json.dumps(card, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
        self.count, self._size = self.count + 1, self._size + len(encoded)
        heapq.heappush(
            self._heap, (-(card["confidence"] or 0), -self.count, encoded, document if card["pages"] else None)
        )
        while self._size > _MOST_CHARACTERS:
            self._size -= len(heapq.heappop(self._heap)[2])

    def encoded(self) -> list[str]:
        """Least confident first, and otherwise in the order given."""
        return [encoded for _, _, encoded, _ in sorted(self._heap, reverse=True)]

    def pictures(self) -> dict[str, str]:
        """Of the marked pages of the least confident cards, as data URLs, by "title/page"."""
        wanted, titles, room = (
            dict[DocumentFile, list[int]](),
            defaultdict[DocumentFile, list[str]](list),
            _MOST_PICTURES,
        )
        for _, _, encoded, document in sorted(self._heap, reverse=True):
            if document and room > 0:
                card = json.loads(encoded)
                numbers = [page["number"] for page in card["pages"]][:room]
                wanted[document], room = [*wanted.get(document, ()), *numbers], room - len(numbers)
                titles[document].append(card["title"])
        with DocumentReaders(len(wanted)) as readers:
            return {
                f"{title}/{number}": f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
                for document, found in zip(wanted, readers.pictures(wanted), strict=True)
                for number, picture in (found.items() if isinstance(found, dict) else ())
                for title in titles[document]
            }


def card_field(name: str, value: JsonValue, confidence: float | None) -> CardField:
    field = CardField(name=name, value=shown(value), confidence=confidence)
    if (
        value
        and isinstance(value, list)
        and len(items := [each for each in value if isinstance(each, dict)]) == len(value)
    ):
        members = list(dict.fromkeys(member for item in items for member in item))
        field["items"] = [members, *([shown(item.get(member)) for member in members] for item in items)]
    return field


def marked_pages(evidence: Mapping[str, Json]) -> list[MarkedPage]:
    """From each field's evidence, as JSON."""
    pages = defaultdict(list)
    for name, field in evidence.items():
        for box in field.get("boxes", ()):
            pages[box["page"]].append((name, box["edges"]))
    return [MarkedPage(number=number, boxes=pages[number]) for number in sorted(pages)]


def highlighted(text: str, spans: Mapping[str, Iterable[Sequence[int]]]) -> list[Part]:
    """Spans may overlap."""
    changes = defaultdict[int, Counter[str]](Counter)
    for name, own in spans.items():
        for start, end in own:
            changes[start][name] += 1
            changes[end][name] -= 1
    parts, open_spans = [], Counter[str]()
    for start, end in pairwise(sorted({0, len(text), *changes})):
        open_spans += changes[start]
        parts.append((text[start:end], list(open_spans)))
    return parts


def shown(value: JsonValue) -> str:
    """Empty for null and for an empty list."""
    if isinstance(value, str) and value:
        return value
    return "" if value in (None, []) else json.dumps(value, ensure_ascii=False)
