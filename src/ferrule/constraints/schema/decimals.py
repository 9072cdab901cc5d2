"""Pydantic shows `Decimal` as a number or a string, yet rejects strings that fit its pattern. So it gets numbers."""

from __future__ import annotations

from ferrule.constraints.regex.terms import Term
from ferrule.constraints.regex.translate import matching
from ferrule.constraints.schema.keywords import Context
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.rules import Option
from ferrule.constraints.schema.shapes import String

_PYDANTICS_MARK = "(?!^[-+.]*$)"
_MOST_DIGITS = 15  # that survive being read as a float


def is_decimal_text(schema: object) -> bool:
    """Whether it is the string branch of Pydantic's `Decimal`."""
    return isinstance(schema, dict) and _PYDANTICS_MARK in str(schema.get("pattern"))


def as_numbers(context: Context, place: Place, branches: list[list[Option]]) -> list[list[Option]]:
    """The branches of an `anyOf`, with each pair of a number and Pydantic's decimal string turned into numbers."""
    branches = list(branches)
    for index, schema in enumerate(place.schema["anyOf"][1:]):
        match branches[index : index + 2]:
            case [[Number(integer=False) as number], [String()]] if is_decimal_text(schema):
                context.note(place, "anyOf", "Pydantic's Decimal is written as a number that keeps to its digits")
                numbers = (number.meet(each) for each in _digit_limits(matching(schema["pattern"])))
                branches[index : index + 2] = [[each for each in numbers if each], []]
    return branches


def _digit_limits(term: Term) -> list[Number]:
    """Numbers with as many digits, before and after the point, as the pattern takes."""

    def most_whole_digits(places: int) -> int | None:
        texts = (("9" * count or "0") + "." * bool(places) + "9" * places for count in range(_MOST_DIGITS + 1))
        return max((count for count, text in enumerate(texts) if term.matches(text)), default=None)

    widest = {digits: places for places in range(_MOST_DIGITS + 1) if (digits := most_whole_digits(places)) is not None}
    if widest == {_MOST_DIGITS: _MOST_DIGITS}:
        return [Number()]
    return [_below(10**digits, float(f"1e-{places}")) for digits, places in widest.items()]


def _below(limit: int, step: float) -> Number:
    return Number(low=-limit, high=limit, excluded=frozenset([-limit, limit]), multiples=(step,))
