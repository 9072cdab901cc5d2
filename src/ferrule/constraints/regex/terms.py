"""Regular expressions as values. `step` gives what remains after a character, so matching never backtracks."""

from __future__ import annotations

import enum
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.ranges import Ranges

_MOST_REMEMBERED_STEPS = 50_000
_UNREACHABLE = 1 << 40


class Kind(enum.Enum):
    CHARS = enum.auto()
    CHAIN = enum.auto()
    EITHER = enum.auto()
    BOTH = enum.auto()
    NOT = enum.auto()
    REPEAT = enum.auto()


class Term:
    """Made by the functions below, which keep one object per expression; so `is` compares terms."""

    __slots__ = ("__weakref__", "_cuts", "_steps", "chars", "high", "kind", "least", "low", "parts")

    def __init__(self, kind: Kind, parts: tuple[Term, ...], chars: Ranges, low: int, high: int | None) -> None:
        self.kind, self.parts, self.chars, self.low, self.high = kind, parts, chars, low, high
        self._cuts: list[int] | None = None
        self._steps: dict[int, Term] = {}
        lengths = [part.least for part in parts]
        # No match is shorter, and it is 0 just if the empty text matches.
        self.least: int
        match kind:
            case Kind.CHARS:
                self.least = 1 if chars else _UNREACHABLE
            case Kind.CHAIN:
                self.least = sum(lengths)
            case Kind.EITHER:
                self.least = min(lengths)
            case Kind.BOTH:
                self.least = max(lengths)
            case Kind.NOT:
                self.least = int(lengths[0] == 0)
            case Kind.REPEAT:
                self.least = low * lengths[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (self.kind, self.parts, self.chars, self.low, self.high)

    @property
    def nullable(self) -> bool:
        return self.least == 0

    @property
    def cuts(self) -> list[int]:
        """Between two neighbouring cuts, every character has the same step."""
        if self._cuts is None:
            cuts = {cut for low, high in self.chars for cut in (low, high + 1)}
            for part in self.parts:
                cuts.update(part.cuts)
                if self.kind is Kind.CHAIN and not part.nullable:
                    break
            self._cuts = sorted(cuts)
        return self._cuts

    def step(self, code: int) -> Term:
        index = bisect_right(self.cuts, code)
        rest = self._steps.get(index)
        if rest is None:
            rest = self._derive(code)
            _remember(self)
            self._steps[index] = rest
        return rest

    def after(self, text: str) -> Term:
        term = self
        for character in text:
            if term is ANY or term is NOTHING:
                break
            term = term.step(ord(character))
        return term

    def matches(self, text: str) -> bool:
        return self.after(text).nullable

    def _derive(self, code: int) -> Term:
        match self.kind:
            case Kind.CHARS:
                return EMPTY if ranges.contains(self.chars, code) else NOTHING
            case Kind.CHAIN:
                options = []
                for index, part in enumerate(self.parts):
                    options.append(chain(part.step(code), *self.parts[index + 1 :]))
                    if not part.nullable:
                        break
                return either(*options)
            case Kind.EITHER:
                return either(*(part.step(code) for part in self.parts))
            case Kind.BOTH:
                return both(*(part.step(code) for part in self.parts))
            case Kind.NOT:
                return negate(self.parts[0].step(code))
            case Kind.REPEAT:
                rest = repeat(self.parts[0], max(0, self.low - 1), None if self.high is None else self.high - 1)
                return chain(self.parts[0].step(code), rest)


_terms: WeakValueDictionary[object, Term] = WeakValueDictionary()
_remembering: list[Term] = []


def _remember(term: Term) -> None:
    """Some patterns have more states than memory holds, so all steps are forgotten now and then."""
    global _remembering
    if len(_remembering) >= _MOST_REMEMBERED_STEPS:
        old, _remembering = _remembering, []
        for each in old:
            each._steps.clear()
    _remembering.append(term)


def _make(kind: Kind, parts: tuple[Term, ...] = (), chars: Ranges = (), low: int = 0, high: int | None = None) -> Term:
    # By id, since a key that held the parts would keep alive every term that a step leads back to.
    ids = frozenset(map(id, parts)) if kind in (Kind.EITHER, Kind.BOTH) else tuple(map(id, parts))
    key = (kind, ids, chars, low, high)
    term = _terms.get(key)
    if term is None:
        term = _terms[key] = Term(kind, parts, chars, low, high)
    return term


def one_of(chars: Ranges) -> Term:
    return _make(Kind.CHARS, chars=chars)


NOTHING = one_of(())
EMPTY = _make(Kind.CHAIN)
CHARACTER = one_of(ranges.ALL)
ANY = _make(Kind.REPEAT, (CHARACTER,))


def _flat(kind: Kind, terms: Iterable[Term]) -> list[Term]:
    return [part for term in terms for part in (term.parts if term.kind is kind else (term,))]


def chain(*terms: Term) -> Term:
    if NOTHING in terms:
        return NOTHING
    parts = _flat(Kind.CHAIN, terms)
    return parts[0] if len(parts) == 1 else _make(Kind.CHAIN, tuple(parts))


def either(*terms: Term) -> Term:
    parts = dict.fromkeys(_flat(Kind.EITHER, terms))
    parts.pop(NOTHING, None)
    if ANY in parts:
        return ANY
    return _make(Kind.EITHER, tuple(parts)) if len(parts) > 1 else next(iter(parts), NOTHING)


def both(*terms: Term) -> Term:
    parts = dict.fromkeys(_flat(Kind.BOTH, terms))
    parts.pop(ANY, None)
    if NOTHING in parts or any(part.kind is Kind.NOT and part.parts[0] in parts for part in parts):
        return NOTHING
    if EMPTY in parts:
        return EMPTY if all(part.nullable for part in parts) else NOTHING
    return _make(Kind.BOTH, tuple(parts)) if len(parts) > 1 else next(iter(parts), ANY)


def negate(term: Term) -> Term:
    if term is ANY or term is NOTHING:
        return NOTHING if term is ANY else ANY
    return term.parts[0] if term.kind is Kind.NOT else _make(Kind.NOT, (term,))


def repeat(term: Term, low: int = 0, high: int | None = None) -> Term:
    if high is not None and low > high:
        return NOTHING
    if high == 0 or term is EMPTY or term is NOTHING:
        return NOTHING if low and term is NOTHING else EMPTY
    if term is ANY or low == high == 1:
        return term
    return _make(Kind.REPEAT, (term,), low=0 if term.nullable else low, high=high)


def literal(text: str) -> Term:
    return chain(*(one_of(((code, code),)) for code in map(ord, text)))


def any_literal(texts: Iterable[str]) -> Term:
    return either(*map(literal, texts))


def containing(term: Term) -> Term:
    return chain(ANY, term, ANY)
