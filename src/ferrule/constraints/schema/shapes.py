"""What a schema is narrowed to. A value is a choice among shapes, and containers name their members by node number."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.spans import shortest_span
from ferrule.constraints.regex.terms import ANY, NOTHING, Term, any_literal, both, negate
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.words import boundaries, find_span


@dataclass(frozen=True)
class Word:
    text: str
    value: bool | None


NULL, TRUE, FALSE = WORDS = Word("null", None), Word("true", True), Word("false", False)


@dataclass(frozen=True)
class String:
    term: Term = ANY
    least: int = 0
    most: int | None = None
    values: tuple[str, ...] | None = None  # if given, the rest has been applied already
    within: tuple[str, ...] | None = None  # if given, it is a span of one of these
    whole_words: bool = False  # whether that span begins and ends between words

    @cached_property
    def _edges(self) -> dict[str, bytes]:
        """Kept here, so that the work is done at compilation and not between the engine's steps."""
        return {text: boundaries(text) if self.whole_words else b"\1" * (len(text) + 1) for text in self.within or ()}

    def _is_span(self, quote: str, text: str) -> bool:
        return find_span(quote, text, self._edges[text]) is not None

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self.values or ())

    def holds(self, text: str) -> bool:
        if self.values is not None:
            return text in self._members
        if self.within is not None and not any(self._is_span(text, each) for each in self.within):
            return False
        return self.least <= len(text) and (self.most is None or len(text) <= self.most) and self.term.matches(text)

    def meet(self, other: String) -> String | None:
        for finite, rest in ((self, other), (other, self)):
            if finite.values is not None:
                kept = tuple(filter(rest.holds, finite.values))
                return replace(finite, values=kept) if kept else None
        met = String(both(self.term, other.term), max(self.least, other.least), lower(self.most, other.most))
        within = other.within if self.within is None else self.within
        met = replace(met, within=within, whole_words=self.whole_words or other.whole_words)
        return None if met.term is NOTHING or (met.most is not None and met.least > met.most) else met

    def finish(self, begun: str, avoid: Collection[object] = ()) -> str | None:
        """A short string that starts with `begun`."""
        if self.values is not None:
            return min(
                (text for text in self.values if text.startswith(begun) and text not in avoid), key=len, default=None
            )
        term, bounds = self.term.after(begun), (max(0, self.least - len(begun)), self.most and self.most - len(begun))
        if self.most is not None and len(begun) > self.most:
            return None
        rest = self._shortest(begun, term, *bounds)
        if rest is not None and begun + rest in avoid:
            taken = (text[len(begun) :] for text in avoid if isinstance(text, str) and text.startswith(begun))
            rest = self._shortest(begun, both(term, negate(any_literal(taken))), *bounds)
        return None if rest is None else begun + rest

    def _shortest(self, begun: str, rest: Term, least: int, most: int | None) -> str | None:
        if self.within is None:
            return shortest(rest, least, most)
        spans = (shortest_span(text, edges, begun, rest, least, most) for text, edges in self._edges.items())
        return min((span for span in spans if span is not None), key=len, default=None)


@dataclass(frozen=True, eq=False)
class Array:
    prefix: tuple[int, ...]
    rest: int | None  # None allows no more items
    least: int
    most: int | None
    unique: bool

    def node_at(self, index: int) -> int | None:
        if self.most is not None and index >= self.most:
            return None
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True)
class Property:
    name: str
    node: int
    required: bool


@dataclass(frozen=True, eq=False)
class Object:
    """Required keys come in their order, so that they can be forced.

    An optional key comes between the required ones that it is listed between, or after the last. Other keys come there.
    """

    properties: tuple[Property, ...]
    others: tuple[tuple[String, int], ...]  # disjoint sets of keys, each with its value's node
    least: int
    most: int | None

    @cached_property
    def places(self) -> dict[str, int]:
        return {each.name: place for place, each in enumerate(self.properties)}

    @cached_property
    def required_places(self) -> list[int]:
        return [place for place, each in enumerate(self.properties) if each.required]


Shape = Word | Number | String | Array | Object
Nodes = list[tuple[Shape, ...]]  # node 0 is the document


def lower(a: int | None, b: int | None) -> int | None:
    return a if b is None else b if a is None else min(a, b)


def identity(value: object) -> object:
    """Equal just for values that JSON Schema calls equal."""
    if isinstance(value, dict):
        return frozenset((key, identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return (TRUE if value else FALSE) if isinstance(value, bool) else value
