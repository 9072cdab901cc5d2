"""Why to trust a record, or to doubt it: how sure the model was of each field, and where its quotes stand."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ferrule.constraints.words import boundaries, find_span

Span = tuple[int, int]
TokenProbs = Sequence[tuple[int, float]]  # each token's length in bytes, and its probability among those allowed

SURE = 0.9  # a model that is this sure means it, as when one address is for both billing and shipping

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:{]*")


@dataclass(frozen=True, kw_only=True)
class FieldEvidence:
    confidence: float  # from 0 to 1, that the field is right
    spans: tuple[Span, ...] = ()  # of its quotes, in order: the first character, and the one after the last


@dataclass(frozen=True, kw_only=True)
class Evidence:
    confidence: float  # from 0 to 1, that the whole record is right
    calibrated: bool  # otherwise confidences rank records, but are no probabilities
    fields: Mapping[str, FieldEvidence]

    def doubting(self, names: Collection[object]) -> Evidence:
        """With no confidence in these fields, and so none in the record."""
        doubted = {name: replace(field, confidence=0.0) for name, field in self.fields.items() if name in names}
        return replace(self, confidence=0.0, fields={**self.fields, **doubted})


@dataclass(frozen=True)
class Certainty:
    """The model's own probabilities for an answer."""

    whole: float
    written: Mapping[str, float]  # of each key with its value
    left_out: float  # of having written just these keys, which is all that is known of any other

    def of_field(self, name: str) -> float:
        return self.written.get(name, self.left_out)

    def overruled(self, names: Iterable[str]) -> Certainty:
        """These fields were given other values, which are the less likely the surer the model was."""
        return replace(self, written={**self.written, **{name: 1 - self.of_field(name) for name in names}})

    def including(self, others: Mapping[str, float]) -> Certainty:
        """With fields that were settled apart from the answer, in place of what it said of them."""
        replaced = math.prod(self.written.get(name, 1) for name in others)
        whole = min(1, self.whole / replaced) if replaced else 0
        return Certainty(whole * math.prod(others.values()), {**self.written, **others}, self.left_out)


def certainty_of(answer: str, tokens: TokenProbs) -> Certainty:
    starts = _token_starts(answer, tokens)

    def product(first: int, last: int) -> float:
        return math.prod(prob for start, prob in starts if first <= start <= last)

    places = _member_places(answer)
    written = {name: product(key, end) for name, (key, _, end) in places.items()}
    # The last token is where the model chose to write no more, and the first where it chose to write at all.
    ends = math.prod(prob for _, prob in dict([*starts[:1], *starts[-1:]]).items())
    left_out = math.prod(product(key, value - 2) for key, value, _ in places.values()) * ends
    return Certainty(math.prod(prob for _, prob in starts), written, left_out)


def _token_starts(answer: str, tokens: TokenProbs) -> list[tuple[int, float]]:
    """Counted from the end, since a thought may come before the answer."""
    position, starts = len(answer.encode()), []
    for length, prob in reversed(tokens):
        if position <= 0:
            break
        position -= length
        starts.append((position, prob))
    return starts[::-1]


def _member_places(answer: str) -> dict[str, tuple[int, int, int]]:
    """For each key of a valid object, in bytes: where it begins, where its value begins, and where that ends."""

    def past_punctuation(position: int) -> int:
        return found.end() if (found := _PUNCTUATION.match(answer, position)) else position

    places, key = {}, past_punctuation(0)
    while answer.lstrip().startswith("{") and answer[key] != "}":
        name, after_key = _DECODER.raw_decode(answer, key)
        value = after_key + len(answer[after_key:]) - len(answer[after_key:].lstrip(" \t\r\n:"))
        end = _DECODER.raw_decode(answer, value)[1]
        first, middle, last = (len(answer[:each].encode()) for each in (key, value, end))
        places[name], key = (first, middle, last), past_punctuation(end)
    return places


class SpanFinder:
    """A quote that stands in the text several times gets the first place that no earlier quote has taken."""

    def __init__(self, text: str) -> None:
        self._text, self._edges = text, boundaries(text)
        self._free = bytearray(self._edges)

    def spans(self, quotes: Iterable[str]) -> tuple[Span, ...]:
        found = []
        for quote in quotes:
            places = (find_span(quote, self._text, edges) for edges in (bytes(self._free), self._edges))
            start = next((place for place in places if place is not None), self._text.find(quote))
            if start >= 0:
                self._free[start : start + len(quote)] = bytes(len(quote))
                found.append((start, start + len(quote)))
        return tuple(found)
