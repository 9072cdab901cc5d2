"""Containers while they are being narrowed: lists of rules, so that two are intersected by joining the lists."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ferrule.constraints.regex.terms import Term
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.shapes import WORDS, String, Word, lower


@dataclass(frozen=True)
class Claim:
    """That a value satisfies a subschema, or that it does not."""

    key: int
    holds: bool
    place: Place = field(compare=False)


Claims = tuple[Claim, ...]


def joined(*groups: Claims) -> Claims:
    return tuple(dict.fromkeys(claim for group in groups for claim in group))


@dataclass(frozen=True)
class ItemRule:
    start: int
    stop: float
    claims: Claims


@dataclass(frozen=True)
class ArrayRules:
    rules: tuple[ItemRule, ...] = ()
    least: int = 0
    most: int | None = None
    unique: bool = False
    evaluated: float = 0  # how many items `unevaluatedItems` leaves alone

    def claims_at(self, index: int) -> Claims:
        return joined(*(rule.claims for rule in self.rules if rule.start <= index < rule.stop))

    @property
    def prefix_length(self) -> int:
        return int(max((end for rule in self.rules for end in (rule.start, rule.stop) if end < math.inf), default=0))

    def meet(self, other: ArrayRules) -> ArrayRules | None:
        least, most = max(self.least, other.least), lower(self.most, other.most)
        if most is not None and least > most:
            return None
        evaluated = max(self.evaluated, other.evaluated)
        return ArrayRules(self.rules + other.rules, least, most, self.unique or other.unique, evaluated)


@dataclass(frozen=True)
class KeyRule:
    keys: Term
    spared: frozenset[str]
    claims: Claims


@dataclass(frozen=True)
class ObjectRules:
    named: dict[str, Claims] = field(default_factory=dict)
    rules: tuple[KeyRule, ...] = ()
    required: tuple[str, ...] = ()
    least: int = 0
    most: int | None = None
    # The keys that the schema speaks of: they give the order, and `unevaluatedProperties` leaves them alone.
    listed: tuple[str, ...] | None = None
    patterns: tuple[Term, ...] = ()
    witnesses: tuple[KeyRule, ...] = ()  # each must apply to some member that is present
    listed_at: Place | None = field(default=None, compare=False)

    def claims_for(self, name: str) -> Claims:
        general = (rule.claims for rule in self.rules if name not in rule.spared and rule.keys.matches(name))
        return joined(self.named.get(name, ()), *general)

    def meet(self, other: ObjectRules) -> ObjectRules | None:
        required = tuple(dict.fromkeys(self.required + other.required))
        least, most = max(self.least, other.least), lower(self.most, other.most)
        if most is not None and max(least, len(required)) > most:
            return None
        named = self.named | {name: joined(self.named.get(name, ()), claims) for name, claims in other.named.items()}
        listed = tuple(dict.fromkeys((self.listed or ()) + (other.listed or ())))
        return ObjectRules(
            named,
            tuple(dict.fromkeys(self.rules + other.rules)),
            required,
            least,
            most,
            None if self.listed is None and other.listed is None else listed,
            self.patterns + other.patterns,
            self.witnesses + other.witnesses,
            self.listed_at or other.listed_at,
        )


Option = Word | Number | String | ArrayRules | ObjectRules
EVERYTHING: tuple[Option, ...] = (*WORDS, Number(), String(), ArrayRules(), ObjectRules())


def meet(a: Option, b: Option) -> Option | None:
    if isinstance(a, Word) or type(a) is not type(b):
        return a if a == b else None
    return a.meet(b)  # type: ignore[arg-type]


def if_of_its_type(*options: Option) -> list[Option]:
    """A keyword such as `minLength` says nothing about values of other types."""
    return [*(other for other in EVERYTHING if type(other) is not type(options[0])), *options]
