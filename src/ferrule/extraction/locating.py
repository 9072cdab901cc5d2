"""Finds where quotes stand in their text, for those that a model or a person has written without saying where."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from ferrule.constraints.words import boundaries, find_span
from ferrule.extraction.record import Path, Span, Spans


def locate(text: str, quotes: Iterable[tuple[Path, str]]) -> dict[Path, tuple[Span, ...]]:
    """Each gets a place that no longer quote has taken, and the quotes of one item stand as close as they can."""
    finder, groups, spans = _Finder(text), defaultdict[Path, dict[Path, str]](dict), dict[Path, tuple[Span, ...]]()
    for path, quote in quotes:
        is_in_item = len(path) > 1 and isinstance(path[-2], int) and isinstance(path[-1], str)
        if quote and quote in text:
            groups[path[:-1] if is_in_item else path][path] = quote
    for group in sorted(groups.values(), key=lambda group: -max(map(len, group.values()))):
        anchor = None
        for path, quote in sorted(group.items(), key=lambda each: (len(finder.places(each[1])), -len(each[1]))):
            places = finder.free(quote) or finder.places(quote)
            span = places[0] if anchor is None else min(places, key=partial(_distance, text, anchor))
            spans[path], anchor = (finder.take(span),), anchor or span
    return spans


def with_every_mention(text: str, spans: Spans) -> dict[Path, tuple[Span, ...]]:
    """An item in a list of quotes also gets the places at which its words stand again, unless those are taken."""
    finder, found = _Finder(text), dict(spans)
    for span in (span for own in spans.values() for span in own):
        finder.take(span)
    listed = {path: text[slice(*own[0])] for path, own in spans.items() if own and path and isinstance(path[-1], int)}
    for path, quote in sorted(listed.items(), key=lambda each: -len(each[1])):
        found[path] = tuple(sorted([*spans[path], *map(finder.take, finder.free(quote))]))
    return found


def mentions(text: str, quote: str) -> list[Span]:
    """Those that are whole words."""
    edges, found, end = boundaries(text), [], 0
    while (start := find_span(quote, text, edges, end)) is not None:
        found.append((start, start + len(quote)))
        end = start + max(len(quote), 1)
    return found


def _distance(text: str, one: Span, other: Span) -> tuple[int, int]:
    start, end = min(one[1], other[1]), max(one[0], other[0])
    return text.count("\n", start, end), end - start


class _Finder:
    def __init__(self, text: str) -> None:
        self._text, self._taken, self._mentions = text, bytearray(len(text)), dict[str, list[Span]]()

    def places(self, quote: str) -> list[Span]:
        return self._whole(quote) or [(start := self._text.find(quote), start + len(quote))]

    def free(self, quote: str) -> list[Span]:
        return [(start, end) for start, end in self._whole(quote) if self._taken.find(1, start, end) < 0]

    def take(self, span: Span) -> Span:
        self._taken[slice(*span)] = b"\1" * (span[1] - span[0])
        return span

    def _whole(self, quote: str) -> list[Span]:
        if quote not in self._mentions:
            self._mentions[quote] = mentions(self._text, quote)
        return self._mentions[quote]
