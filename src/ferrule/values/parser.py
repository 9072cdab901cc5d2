"""From a quote to its date or amount, and back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import regex

from ferrule.constraints.words import boundaries
from ferrule.core.errors import brief
from ferrule.core.quote import AMOUNT, DATE
from ferrule.values.amounts import read_amount
from ferrule.values.dates import read_date
from ferrule.values.errors import Ambiguous, NoValue, Unparsed, Value
from ferrule.values.excerpt import Excerpt
from ferrule.values.locales import read_locale

# ASCII, Arabic, Persian, Devanagari, Bengali, Thai, Burmese and full-width digits.
_ZEROS = "0\u0660\u06f0\u0966\u09e6\u0e50\u1040\uff10"
_DIGITS = "".join(f"{zero}-{chr(ord(zero) + 9)}" for zero in _ZEROS)
_DATE_SHAPES = (
    r"([RHS]\.?)?\d{1,4} ?[./-] ?\d{1,2} ?[./-] ?\d{1,4}(T[0-9:.+Z-]{4,24})?",  # 13/01/2018, 2018-01-13T10:00Z
    r"(19|20)[0-9]{2}[01][0-9][0-3][0-9]",  # 20180113
    r"\d{1,2}\D{3,22}(\d{1,2}\D{1,5})?\d{4}",  # 3rd of March, 2024; 3 tháng 3 năm 2024
    r"\d{1,2}[ ./-]?\w{3,10}[ ./-]?\d{2}",  # 13-JAN-18
    r"\w{3,10}[\s/-]\d{1,2}\D{1,5}\d{4}",  # March 3rd, 2024
    r"(\d{1,4}|元) ?[年년] ?\d{1,2} ?[月월] ?\d{1,2} ?[日일号]",
    r"\d{4}[ ./-]{1,2}\w{3,10}[ ./-]\d{1,2}",  # 2018-Jan-13
)
_SYMBOL, _MINUS = "[$€£¥₹₩₽₺₪฿]", "[-\u2212]"
_NUMBER = r"(\d{1,15}([.,'\u2019 \u00a0\u202f\u066c]\d{3}|,\d{2}){0,4}([.,\u066b]\d{1,8})?|\.\d{1,8})"
_BEFORE = rf"([A-Z]{{0,3}}{_SYMBOL} ?{_MINUS}?|[A-Z][A-Za-z]{{1,2}}[.-]?|[A-Z]{{3}} |R)"
_AFTER = rf"( (thousand|million|billion|trillion)|[万億])?( ?{_SYMBOL}|[円元]| [A-Z]{{3}}|[A-Za-złčа-я]{{1,9}})?"
_AMOUNT = f"{_MINUS}?{_BEFORE}?{_NUMBER}{_AFTER}"
_LONGEST_QUOTE = 48
_MOST_MENTIONS = 1000
_PATTERN_SECONDS = 0.1


def _spelled_out(pattern: str) -> str:
    """In a schema, `\\d` is ASCII. Here `\\w` is anything but a digit or a space."""
    classes = {r"\d": f"[{_DIGITS}]", r"\D": f"[^{_DIGITS}]", r"\w": rf"[^{_DIGITS}\s]"}
    return re.sub(r"\\[dDw]", lambda found: classes[found[0]], f"^({pattern})$")


# What the model may quote. They keep it from stopping halfway, and make a field null if the text has nothing like it.
PATTERNS = {DATE: _spelled_out("|".join(_DATE_SHAPES)), AMOUNT: _spelled_out(rf"{_AMOUNT}|\({_AMOUNT}\)")}


class Parser:
    """A locale settles only what has two readings, so 13/01/2018 is in January for en-US too."""

    def __init__(self, locale: str | None = None) -> None:
        self._locale = None if locale is None else read_locale(locale)

    def parse(self, kind: str, quote: str, text: str = "", pattern: object = None) -> Value:
        """`pattern` is the field's own, which settles a date with two readings if just one of them fits it."""
        try:
            return self._agreed_value(kind, quote, text)
        except Ambiguous as doubt:
            if len(fitting := [reading for reading in doubt.readings if _fits(reading, pattern)]) != 1:
                raise
            return fitting[0]

    def _agreed_value(self, kind: str, quote: str, text: str) -> Value:
        """The model does not say which mention of the quote it means, so they must all agree."""
        read = read_date if kind == DATE else read_amount
        excerpts = dict.fromkeys(Excerpt.of(text, at, at + len(quote)) for at in _mentions(quote, text))
        values = {read(excerpt, self._locale) for excerpt in excerpts or [Excerpt.of(quote, 0, len(quote))]}
        if len(values) > 1:
            raise Ambiguous(quote, values, "the text has it several times, with different signs, multiples or eras")
        return values.pop()

    def find_quote(self, kind: str, value: object, text: str, pattern: object = None) -> str:
        """The first and shortest quote that the model may write, and that parses to the value."""
        doubt = None
        for quote in dict.fromkeys(_candidates(kind, text)):
            try:
                if self.parse(kind, quote, text, pattern) == value:
                    return quote
            except Ambiguous as error:
                doubt = doubt or (error if value in error.readings else None)
            except Unparsed:
                pass
        raise doubt or NoValue(f"{brief(value)} is no {kind} that its text has")


def _fits(reading: Value, pattern: object) -> bool:
    with suppress(regex.error, TimeoutError):
        if isinstance(pattern, str) and isinstance(reading, str):
            return bool(regex.search(pattern, reading, timeout=_PATTERN_SECONDS))
    return True


def _mentions(quote: str, text: str) -> list[int]:
    """Those that are whole words, if there are any."""
    edges, found = boundaries(text), [each.start() for each in re.finditer(f"(?={re.escape(quote)})", text)]
    mentions = [start for start in found if edges[start] and edges[start + len(quote)]] or found
    if len(mentions) > _MOST_MENTIONS:
        raise Unparsed(f"{brief(quote)} stands in the text more than {_MOST_MENTIONS} times")
    return mentions


def _candidates(kind: str, text: str) -> Iterator[str]:
    pattern, edges = re.compile(PATTERNS[kind][1:-1]), boundaries(text)
    ends = (end for digits in re.finditer(r"\d\D{0,16}", text) for end in range(digits.start() + 1, digits.end() + 1))
    for end in filter(edges.__getitem__, ends):
        for start in reversed(range(max(0, end - _LONGEST_QUOTE), end)):
            if edges[start] and pattern.fullmatch(text, start, end):
                yield text[start:end]
