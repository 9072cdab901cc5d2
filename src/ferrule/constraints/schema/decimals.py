"""Pydantic writes `Decimal` as a number or a string, and then rejects most strings. So it is given numbers."""

from __future__ import annotations

from ferrule.constraints.regex.terms import ANY, Term
from ferrule.constraints.regex.translate import matching
from ferrule.constraints.schema.keywords import Context
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.rules import Option
from ferrule.constraints.schema.shapes import String

_MOST_DIGITS = 15  # that survive being read as a float


def as_numbers(context: Context, place: Place, branches: list[list[Option]]) -> list[list[Option]]:
    """The branches of an `anyOf`, with a leading pair of number and decimal string turned into numbers alone."""
    match branches:
        case [[Number(integer=False) as number], [String(least=0, most=None, values=None) as string], *rest]:
            if string.term is ANY:
                context.note(
                    place,
                    "anyOf",
                    "like Pydantic's Decimal, it gets only numbers; list the string first to allow both",
                )
                return [[number], *rest]
            if "(?!^[-+.]*$)" in (pattern := place.schema["anyOf"][1].get("pattern", "")):
                return [[met for each in _digit_limits(matching(pattern)) if (met := number.meet(each))], *rest]
    return branches


def _digit_limits(term: Term) -> list[Number]:
    """Numbers with as many digits, before and after the point, as the pattern takes."""

    def most_whole_digits(places: int) -> int | None:
        texts = (("9" * count or "0") + "." * bool(places) + "9" * places for count in range(_MOST_DIGITS + 1))
        return max((count for count, text in enumerate(texts) if term.matches(text)), default=None)

    widest = {digits: places for places in range(_MOST_DIGITS + 1) if (digits := most_whole_digits(places)) is not None}
    if widest == {_MOST_DIGITS: _MOST_DIGITS}:
        return [Number()]
    return [
        Number(low=-(10**digits), high=10**digits, excluded=frozenset([-(10**digits), 10**digits]), places=places)
        for digits, places in widest.items()
    ]
