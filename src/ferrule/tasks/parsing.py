"""Dates and amounts as people write them. Libraries read them, and a quote with two readings is an error."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache

from ferrule.constraints.words import boundaries
from ferrule.core.errors import FerruleError, brief
from ferrule.core.quote import AMOUNT, DATE
from ferrule.tasks.locales import read_locale

_DATE_SHAPES = (
    r"[0-9]{1,4} ?[./-] ?[0-9]{1,2} ?[./-] ?[0-9]{1,4}(T[0-9:.+Z-]{4,24})?",  # 13/01/2018, 2018-01-13T10:00Z
    r"(19|20)[0-9]{2}[01][0-9][0-3][0-9]",  # 20180113
    r"[0-9]{1,2}[^0-9]{3,22}[0-9]{4}",  # 3rd of March, 2024
    r"[0-9]{1,2}[ ./-]?[^0-9\s]{3,10}[ ./-]?[0-9]{2}",  # 13-JAN-18
    r"[^0-9\s]{3,10}[\s/-][0-9]{1,2}[^0-9]{1,5}[0-9]{4}",  # March 3rd, 2024
    r"[0-9]{4} ?[年년] ?[0-9]{1,2} ?[月월] ?[0-9]{1,2} ?[日일]",
    r"[0-9]{4}[ ./-]{1,2}[^0-9\s]{3,10}[ ./-][0-9]{1,2}",  # 2018-Jan-13
)
_SCALES = {
    **dict.fromkeys(("k", "K", "thousand", "千"), 3),
    **dict.fromkeys(("万", "萬"), 4),
    **dict.fromkeys(("lakh",), 5),
    **dict.fromkeys(("m", "M", "mn", "MM", "million", "Million", "millions", "Millionen", "Mio"), 6),
    **dict.fromkeys(("crore",), 7),
    **dict.fromkeys(("亿", "億"), 8),
    **dict.fromkeys(("B", "bn", "billion", "Billion", "Milliarden", "Mrd"), 9),
    **dict.fromkeys(("tn", "trillion"), 12),
}
_SIGNS, _MINUS, _GROUPING = "$€£¥₹₩₽₺₪฿", "-\u2212", "'\u2019 \u00a0\u202f"
_NUMBER = rf"([0-9]{{1,15}}([.,{_GROUPING}][0-9]{{3}}|,[0-9]{{2}}){{0,4}}([.,][0-9]{{1,8}})?|\.[0-9]{{1,8}})"
_SCALE_WORD = "|".join(word for word in _SCALES if len(word) > 2 or not word.isascii())
_BEFORE = rf"([A-Z]{{0,3}}[{_SIGNS}] ?[{_MINUS}]?|[A-Z][A-Za-z]{{1,2}}\.?|[A-Z]{{3}} |R)"
_AFTER = rf"( ?({_SCALE_WORD}))?( ?[{_SIGNS}円元]| [A-Z]{{3}}|[A-Za-złč]{{1,3}})?"
_AMOUNT = rf"[{_MINUS}]?{_BEFORE}?{_NUMBER}{_AFTER}"
# What the model may quote. They keep it from stopping halfway, and make a field null if the text has nothing like it.
PATTERNS = {DATE: f"^({'|'.join(_DATE_SHAPES)})$", AMOUNT: rf"^({_AMOUNT}|\({_AMOUNT}\))$"}

_LONGEST_QUOTE = 48
_USUAL_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ja", "ko")
# By decimal sign. Groups have three digits, or two as in India.
_WELL_GROUPED = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_WITH_DECIMAL_POINT = re.compile(r"[$£¥₹円元]|USD|GBP|JPY|INR")
_DATEPARSER = threading.Lock()  # it keeps a call's settings in shared objects


class Unparsed(FerruleError):
    """The message begins with the quote or the value."""


class Ambiguous(Unparsed):
    def __init__(self, quote: str, readings: set[date] | set[Decimal]) -> None:
        self.readings = [_plain(each) for each in readings]
        either = " or ".join(sorted(map(str, self.readings)))
        super().__init__(f"{brief(quote)} may be {either}; give a locale, such as --locale en-GB or en-US")


class Parser:
    """A locale settles only what has two readings, so 13/01/2018 is in January for en-US too."""

    def __init__(self, locale: str | None = None) -> None:
        self._locale = None if locale is None else read_locale(locale)

    def parse(self, kind: str, quote: str, text: str = "") -> str | int | float:
        """A date in ISO form, or a number. `text` shows a word such as "million" that the quote stops short of."""
        if kind == DATE:
            return _plain(self._date(quote))
        return _plain(self._amount(_with_scale(quote, text)))

    def find_quote(self, kind: str, value: object, text: str) -> str:
        """The first and shortest quote that the model may write, and that parses to the value."""
        doubt = None
        for quote in dict.fromkeys(_candidates(kind, text)):
            try:
                if self.parse(kind, quote, text) == value:
                    return quote
            except Ambiguous as error:
                doubt = doubt or (error if value in error.readings else None)
            except Unparsed:
                pass
        raise doubt or Unparsed(f"{brief(value)} is no {kind} that its text has")

    def _date(self, quote: str) -> date:
        if not re.search(PATTERNS[DATE], quote):
            raise Unparsed(f"{brief(quote)} is no date with a day, a month and a year")
        written = re.sub(r"(?<=\d)T\d.*", "", " ".join(quote.split()))
        languages = (self._locale.language, *_USUAL_LANGUAGES) if self._locale else _USUAL_LANGUAGES
        own = self._locale.date_order if self._locale else None
        if own and (found := _read_date(written, own, languages)):
            return found
        orders = ["YMD"] if re.match(r"\d{4}", written) else ["DMY", "MDY"]
        readings = {found for order in orders if (found := _read_date(written, order, languages))}
        if len(readings) > 1:
            raise Ambiguous(quote, readings)
        if not readings:
            advice = "" if self._locale or not re.search(r"[^\W\d]", written) else "; another language needs --locale"
            raise Unparsed(f"{brief(quote)} is no date{advice}")
        return readings.pop()

    def _amount(self, quote: str) -> Decimal:
        parts = re.fullmatch(r"(\D*?)((?:(?<![A-Za-z])\.)?\d(?:.*\d)?)(\D*)", quote)
        before, digits, after = parts.groups() if parts else ("", "", "")
        readings = _read_number(digits)
        if len(set(readings.values())) > 1:
            point = "." if "," in digits and _WITH_DECIMAL_POINT.search(quote) else None
            point = self._locale.decimal_sign if self._locale else point
            if point not in readings:
                raise Ambiguous(quote, set(readings.values()))
            readings = {point: readings[point]}
        if not readings:
            raise Unparsed(f"{brief(quote)} is no amount")
        word = re.sub(rf"[{_SIGNS}円元)]| [A-Z]{{3}}\b", "", after).strip()
        if word in ("m", "M", "B") and not before and word == after:
            raise Unparsed(f"{brief(quote)} has no currency, so its last letter may be a unit or a multiple")
        is_negative = before.startswith("(") or any(minus in before for minus in _MINUS)
        return next(iter(readings.values())).scaleb(_SCALES.get(word, 0)) * (-1 if is_negative else 1)


@lru_cache(4096)
def _read_date(written: str, order: str, languages: tuple[str, ...]) -> date | None:
    from dateparser.data.languages_info import language_order
    from dateparser.date import DateDataParser

    with suppress(ValueError):
        return date.fromisoformat(written)
    known = [each for each in dict.fromkeys(languages) if each in language_order]
    settings = {"DATE_ORDER": order, "STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    with _DATEPARSER:
        found = DateDataParser(known, use_given_order=True, settings=settings).get_date_data(written).date_obj
    if not found:
        return None
    # dateparser moves numbers about until they fit, which would make 32/01/18 a day in 2032.
    numbers = [int(each) for each in re.findall(r"\d+", written)]
    years, months, days = (found.year, found.year % 100), (found.month,), (found.day,)
    wanted = [{"Y": years, "M": months, "D": days}[part] for part in order if part != "M" or len(numbers) > 2]
    fits = len(numbers) == len(wanted) and all(number in each for number, each in zip(numbers, wanted, strict=True))
    return date(found.year, found.month, found.day) if fits and found.year > 999 else None


def _read_number(digits: str) -> dict[str, Decimal]:
    """By the decimal sign that it may have."""
    from price_parser import Price

    readings = {}
    for point, well_grouped in _WELL_GROUPED.items():
        grouped = re.sub(f"[{_GROUPING}]", "," if point == "." else ".", digits)
        if well_grouped.fullmatch(grouped) and (amount := Price.fromstring(grouped, None, point).amount) is not None:
            readings[point] = amount
    return readings


def _with_scale(quote: str, text: str) -> str:
    following = re.findall(rf"(?<![\d.,]){re.escape(quote)}(?![.,]?\d)(\s?(?:{_SCALE_WORD})(?![a-z]))?", text)
    return quote + following[0] if len(set(following)) == 1 else quote


def _candidates(kind: str, text: str) -> Iterator[str]:
    pattern, edges = re.compile(PATTERNS[kind][1:-1]), boundaries(text)
    ends = (end for digits in re.finditer(r"\d\D{0,16}", text) for end in range(digits.start() + 1, digits.end() + 1))
    for end in filter(edges.__getitem__, ends):
        for start in reversed(range(max(0, end - _LONGEST_QUOTE), end)):
            if edges[start] and pattern.fullmatch(text, start, end):
                yield text[start:end]


def _plain(value: date | Decimal) -> str | int | float:
    if isinstance(value, date):
        return value.isoformat()
    return int(value) if value == value.to_integral_value() else float(value)
