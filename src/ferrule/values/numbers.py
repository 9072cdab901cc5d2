"""The digits of an amount: how far they reach, and what their separators mean."""

from __future__ import annotations

from decimal import Decimal

import regex

from ferrule.values.cldr import everywhere
from ferrule.values.currencies import EAST_ASIAN

_JOINT = r"[.,'\u00b7\u060c\u2e41_]"
_GOES_ON = regex.compile(rf"\d*(?:{_JOINT}\d+)*")
_LEADS_IN = regex.compile(rf"(?r)(?:(?<![\w./])\.|(?:\d+{_JOINT})*)\d*")
# By decimal sign. Groups have three digits, or two as in India.
_WELL_GROUPED = {
    ".": regex.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?"),
    ",": regex.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_NUMBER = r"\d(?:[\d.,]*\d)?"
_MYRIAD = 4
_SMALL_POWERS = {"十": 1, "百": 2, "십": 1, "백": 2}  # CLDR has only those that shorten a number


def whole_digits(text: str, start: int, end: int) -> tuple[int, int]:
    """The number that the digits from `start` to `end` are a part of."""
    before, after = _LEADS_IN.match(text, 0, start), _GOES_ON.match(text, end)
    return before.start() if before else start, after.end() if after else end


def readings_of(digits: str) -> dict[str, Decimal]:
    """By the decimal sign that they may have."""
    digits, readings = digits.replace(" ", "'"), {}
    for point, group in (".,", ",."):
        if not ("'" in digits and group in digits) and _WELL_GROUPED[point].fullmatch(digits.replace("'", group)):
            readings[point] = Decimal(digits.replace("'", "").replace(group, "").replace(point, "."))
    return readings


def east_asian_power(character: str) -> int | None:
    """Of a character such as 万. Several of these make up one number, as in 3万5000."""
    if not regex.fullmatch(r"[\p{Han}\p{Hangul}]", character):
        return None
    return _SMALL_POWERS.get(character) or max(everywhere().multiples.get(character, ()), default=None)


def east_asian_span(text: str, start: int, end: int) -> tuple[int, int] | None:
    """Of the number in several terms, such as 1億2000万, that holds the digits from `start` to `end`."""
    if not (nearby := "".join(each for each in set(text) if not each.isascii() and east_asian_power(each))):
        return None
    is_no_word = (
        rf"(?=[{nearby}]++(?![\p{{Han}}\p{{Hangul}}](?<!{EAST_ASIAN}|[美欧日港])))"  # unlike 千葉 in "500 千葉"
    )
    term = rf"{_NUMBER}(?: {is_no_word})?[{nearby}]+"
    whole = rf"{term}(?: ?{term})*(?:{_NUMBER}| {_NUMBER}(?={EAST_ASIAN}))?"
    return next(
        (each.span() for each in regex.finditer(whole, text) if each.start() <= start < end <= each.end()), None
    )


def east_asian_sum(written: str) -> Decimal | None:
    """None if its terms are not one number."""
    total = section = Decimal(0)  # a section is what the next 万 or 億 multiplies
    number, last_large, last = None, 0, None
    for piece in regex.findall(rf"{_NUMBER}|\S", written):
        if (term := east_asian_power(piece)) is None:
            if (number := readings_of(piece).get(".")) is None:
                return None
            continue
        if term < _MYRIAD:
            if last is not None and last <= term:
                return None
            section += (Decimal(1) if number is None else number).scaleb(term)
        elif term > last_large:
            total, section, last_large = (total + section + (number or 0)).scaleb(term), Decimal(0), term
        elif (part := (section + (number or 0)).scaleb(term)) and part.adjusted() < last_large:
            total, section, last_large = total + part, Decimal(0), term
        else:
            return None
        number, last = None, term
    if number is not None and last is not None and not (10 <= number < 10**last or last == 1):
        return None  # 3万5 is 35,000 in Chinese, and 30,005 in Japanese
    return total + section + (number or 0)
