"""Reads a date: the order of its parts, its month's name, and its century, era or calendar."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import regex

from ferrule.core.errors import brief
from ferrule.values.cldr import Words, everywhere, words_of
from ferrule.values.errors import GIVE_A_LOCALE, Ambiguous, NoValue, Unparsed
from ferrule.values.excerpt import Excerpt
from ferrule.values.locales import Locale

_TAIWAN_OFFSET = 1911
# Babel has the Gregorian calendar alone. These share its months; each has the year before its first, and its last.
_ERAS = {
    r"令和 ?|(?<!\w)R\.?|(?i:reiwa) ": (2018, 9999),
    r"平成 ?|(?<!\w)H\.?|(?i:heisei) ": (1988, 2019),
    r"昭和 ?|(?<!\w)S\.?|(?i:sh[oō]wa) ": (1925, 1989),
    "大正 ?": (1911, 1926),
    "明治 ?": (1867, 1912),
    "民[國国] ?": (_TAIWAN_OFFSET, 9999),
}
_BUDDHIST_OFFSET, _BUDDHIST_MARKS = -543, (("พ", "ศ"), ("b", "e"))
_OTHER_CALENDAR = regex.compile(
    r"(?<![\p{L}.])(A\.?H|B\.?S|V\.S|E\.C|S\.H|هـ|ه\.?[شق]|г\. ?х|वि\.? ?सं|ዓ[./]ም|(?i:hijri|saka))(?![\p{L}])"
)
# The years of today in the Hijri and Persian, the Buddhist and the Hebrew calendar.
_BUDDHIST_YEARS = range(2400, 2700)
_OTHER_YEARS = (range(1300, 1600), _BUDDHIST_YEARS, range(5600, 5900))
_WITH_OWN_CALENDAR = ("TH", "TW", "IR", "AF", "NP", "ET")  # where a year of two digits may count from its start
_WITH_LIKE_YEARS = ("NP", "ET")  # where one of four digits may too
# How far ahead a year of two digits is surely in this century, and from where on it is surely in the last.
_NEAR_YEARS, _FAR_YEARS = 1, 50
_USUAL_SPELLINGS = {"mrz": "marz", "maerz": "marz", "agto": "agosto"}
_JOINERS = {"en": {"of", "day", "the"}, "es": {"del"}, "th": {"พ", "ศ", "ค"}, "vi": {"nam"}}
_ORDINAL = regex.compile(r"(?<=\d)(st|nd|rd|th|er|e|[ºª°o]|-?го)(?!\p{L})", regex.IGNORECASE)
_TIME = regex.compile(r"(?<=\d)T\d.*")


class _Parts(NamedTuple):
    year: str  # as it is written
    month: int
    day: int


def read_date(excerpt: Excerpt, locale: Locale | None) -> str:
    """In ISO form."""
    return _Date(excerpt, locale).read()


class _Date:
    def __init__(self, excerpt: Excerpt, locale: Locale | None) -> None:
        first = regex.compile(r"[\d元]").search(excerpt.text, excerpt.start)
        self._locale, self._quote = locale, " ".join(excerpt.quote.split())
        self._before, self._after = excerpt.text[: excerpt.start], excerpt.text[excerpt.end :]
        self._era = _era_ending(excerpt.text[: first.start()]) if first else None
        written = excerpt.text[first.start() : excerpt.end] if first and self._era else excerpt.quote
        written = _ORDINAL.sub(" ", _TIME.sub("", written)).replace("元年", "1年")
        self._words = words_of(regex.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", written))
        self._languages: set[str] = set()  # of the month's name

    def read(self) -> str:
        self._refuse_other_calendars()
        own, others = self._orders()
        for orders in (own, others):
            found = {parts: days for parts in orders if (days := self._days(parts))}
            readings = {day.isoformat() for days in found.values() for day in days}
            if len(readings) == 1:
                return readings.pop()
            if readings:
                advice = 'it has two digits for its year; give the field a pattern such as "^19" or "^20"'
                raise Ambiguous(self._quote, readings, GIVE_A_LOCALE if len(found) > 1 else advice)
        raise NoValue(f"{brief(self._quote)} is no date")

    def _orders(self) -> tuple[list[_Parts], list[_Parts]]:
        """The readings that the locale prefers, and those for a quote that it does not fit."""
        marked = regex.fullmatch(r"(\d+) [年년] (\d+) [月월] (\d+) [日일号]", " ".join(self._words))
        if marked:
            return [], [_Parts(marked[1], int(marked[2]), int(marked[3]))]
        if not all(word.isdecimal() for word in self._words):
            return self._with_named_month()
        if len(self._words) != 3:
            return [], []
        first, second, third = self._words
        by_order = {
            "DMY": _Parts(third, int(second), int(first)),
            "MDY": _Parts(third, int(first), int(second)),
            "YMD": _Parts(first, int(second), int(third)),
        }
        if self._era or len(first) > 2:
            return [], [by_order["YMD"]]
        own = by_order.get(self._locale.date_order or "") if self._locale else None
        return [own] if own else [], list(by_order.values())

    def _with_named_month(self) -> tuple[list[_Parts], list[_Parts]]:
        named = list(_months_in(self._words))
        if regex.search(r"\s[a-z]+\d", self._quote):  # as in "5 dex1023"; most three letters are a month somewhere
            named = [each for each in named if each[0] in ("en", self._locale and self._locale.language)]
        # English comes next, since "Mar" and "Jan" mean the same in languages that put the year first.
        for preferred in (self._locale.language if self._locale else "en", "en"):
            named = [each for each in named if each[0] == preferred] or named
        self._languages = {language for language, _, _ in named}
        year_first = bool(self._locale and self._locale.date_order == "YMD")
        own, others = [], []
        for language, month, (first, second) in named:
            by_order = {"DY": _Parts(second, month, int(first)), "YD": _Parts(first, month, int(second))}
            usual = everywhere().date_orders[language] or {"DY"}
            orders = {"YD"} if len(first) > 2 else {"DY"} if len(second) > 2 else usual
            own += [by_order["YD"]] if year_first else []
            others += [by_order[order] for order in orders]
        return own, others

    def _days(self, parts: _Parts) -> list[date]:
        if not (1 <= parts.month <= 12 and 1 <= parts.day <= 31):
            return []
        days = []
        for year in self._years(parts.year):
            with suppress(ValueError):
                days.append(date(year, parts.month, parts.day))
        return days

    def _years(self, written: str) -> list[int]:
        year, territory = int(written), self._locale.territory if self._locale else None
        is_thai = territory == "TH" or "th" in self._languages or self._is_marked(_BUDDHIST_MARKS)
        if self._era:
            offset, last = self._era
            if not 0 < year <= min(last - offset, 200):
                raise Unparsed(f"{brief(self._quote)} follows the name of an era that has no year {year}")
            return [year + offset]
        if len(written) == 4:
            if is_thai and year in _BUDDHIST_YEARS:
                return [year + _BUDDHIST_OFFSET]
            is_historic = bool(self._languages) and year < _BUDDHIST_YEARS.start and territory not in ("IR", "AF")
            if (_is_other_year(year) and not is_historic) or (territory in _WITH_LIKE_YEARS and not self._languages):
                raise self._of_another_calendar(written)
            return [year] if year > 999 else []
        if len(written) == 3 and territory == "TW":
            return [year + _TAIWAN_OFFSET]
        if len(written) == 2 and not (is_thai or territory in _WITH_OWN_CALENDAR):
            ahead = 2000 + year - date.today().year
            if _NEAR_YEARS < ahead < _FAR_YEARS:
                return [1900 + year, 2000 + year]
            return [2000 + year if ahead <= _NEAR_YEARS else 1900 + year]
        if len(written) == 2 or (len(written) == 3 and written == self._words[0]) or "年" in self._words:
            raise self._of_another_calendar(written)
        return []

    def _refuse_other_calendars(self) -> None:
        adjoining = regex.search(r"(?r)\S* ?$", self._before), regex.match(r"[ (]*[^\s)]*", self._after)
        marks = [each[0].strip(" (),.;") for each in adjoining if each]
        if mark := next((mark for mark in marks if _OTHER_CALENDAR.fullmatch(mark) and not self._era), None):
            raise Unparsed(f"{brief(self._quote)} stands beside {brief(mark)}, which names another calendar")
        languages = {"en", *(language for language, _, _ in _months_in(self._words))}
        languages |= {self._locale.language} if self._locale else set()
        eras = [era for language in languages for era in everywhere().before_christ[language] if len("".join(era)) > 1]
        if self._is_marked(eras, only_after=True) or regex.search(
            r"(紀元|纪元|公元|西元|民國|民国)前 ?$", self._before
        ):
            raise Unparsed(f"{brief(self._quote)} counts back from the start of an era")
        years = [word for word in self._words if len(word) == 4 and word.isdecimal() and _is_other_year(int(word))]
        if years and not all(word.isdecimal() for word in self._words) and not any(self._orders()):
            raise self._of_another_calendar(years[0])

    def _is_marked(self, marks: Sequence[Words], only_after: bool = False) -> bool:
        before, after = words_of(self._before.rpartition("\n")[2]), words_of(self._after.partition("\n")[0])
        after = after[1:] if after[:1] == ("г",) else after
        return any(after[: len(mark)] == mark or (not only_after and before[-len(mark) :] == mark) for mark in marks)

    def _of_another_calendar(self, year: str) -> Unparsed:
        advice = "for Thailand's or Taiwan's, give --locale th or zh-TW and a whole year"
        return Unparsed(f"{brief(self._quote)} has the year {year}, which may be of another calendar or era; {advice}")


def _era_ending(text: str) -> tuple[int, int] | None:
    """The era whose name ends the text."""
    for names, years in _ERAS.items():
        if regex.search(f"(?r)({names})$", text):
            return years
    return None


def _is_other_year(year: int) -> bool:
    return any(year in years for years in _OTHER_YEARS)


def _months_in(words: Words) -> Iterator[tuple[str, int, list[str]]]:
    """Each language in which the words are a date, with its month and the two numbers beside that."""
    known, words = everywhere(), tuple(_USUAL_SPELLINGS.get(word, word) for word in words)
    for start in range(len(words)):
        for end in range(start + 1, len(words) + 1):
            rest = words[:start] + words[end:]
            numbers = [word for word in rest if word.isdecimal()]
            for language, month in known.months.get(words[start:end], ()) if len(numbers) == 2 else ():
                if {*rest} - {*numbers} <= known.date_words[language] | _JOINERS.get(language, set()):
                    yield language, month, numbers
