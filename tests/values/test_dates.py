"""A text has its quote between « and », or is all of it."""

import random
import re
from datetime import date, timedelta

import babel
import pytest
from babel.dates import format_date

from ferrule import Refusal
from ferrule.values.errors import Ambiguous, NoValue, Unparsed
from ferrule.values.parser import PATTERNS, Parser

DATES = ["13/01/2018", "01/13/2018", "2018-01-13", "2018/1/13", "20180113", "13JAN2018", "13th of January, 2018"]
DATES += [
    "Jan. 13, 2018",
    "13 January\n2018",
    "13. Januar 2018",
    "13 de enero de 2018",
    "13 janv. 2018",
    "2018年1月13日",
]
DATES += ["2018년 1월 13일", "2018-Jan-13", "2018-01-13T23:30:00-05:00", "13 января 2018", "13 stycznia 2018"]
DATES += [
    "13 tháng 1 năm 2018",
    "2018. január 13",
    "２０１８年１月１３日",
    "١٣/٠١/٢٠١٨",
    "13 มกราคม 2561",
    "13 ม.ค. พ.ศ. 2561",
]
DATES += [
    "平成«30年1月13日»",
    "«H30.1.13»",
    "民國«107年1月13日»",
    "«13/01/2561» B.E.",
    "It is «13 January 2018» AD, be sure",
]


def read(marked, locale=None):
    quote = found[1] if (found := re.search("«(.*)»", marked)) else marked
    assert re.search(PATTERNS["date"], quote)
    return Parser(locale).parse("date", quote, re.sub("[«»]", "", marked))


def in_two_digits(years_ahead):
    return f"{(date.today().year + years_ahead) % 100:02}"


@pytest.mark.parametrize("locale", [None, "en-US", "de", "ja"])
@pytest.mark.parametrize("text", DATES)
def test_a_date_with_one_reading_needs_no_locale(text, locale):
    assert read(text, locale) == "2018-01-13"


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("13-JAN-18", "2018-01-13"),
        ("1er mars 2024", "2024-03-01"),
        ("3. Mrz 2024", "2024-03-03"),
        ("Sept 3, 2024", "2024-09-03"),
        ("12 October 1492", "1492-10-12"),
        ("31/12/9999", "9999-12-31"),
        ("31/12/99", "1999-12-31"),
        ("令和«元年5月1日»", "2019-05-01"),
        ("Sent «3 March 2024» H. Lowe", "2024-03-03"),
    ],
)
def test_other_spellings(text, day):
    assert read(text) == day


@pytest.mark.parametrize(
    ("text", "by_locale"),
    [
        ("01/02/2024", {"en-GB": "2024-02-01", "en_US": "2024-01-02", "de_DE": "2024-02-01", "de-US": "2024-02-01"}),
        ("01/02/24", {"fr": "2024-02-01", "en-US": "2024-01-02", "ja": "2001-02-24"}),
        ("24-01-15", {"en-GB": "2015-01-24", "sv": "2024-01-15"}),
        ("3 listopada 2024", {"pl": "2024-11-03", "hr": "2024-10-03"}),
        ("17/03/2567", {"th-TH": "2024-03-17"}),
        ("113/03/17", {"zh-Hant-TW": "2024-03-17"}),
    ],
)
def test_two_readings_are_named_and_a_locale_settles_them(text, by_locale):
    for unsettling in (None, "en"):
        with pytest.raises(Unparsed, match=r"may be .*--locale"):
            read(text, unsettling)
    assert {locale: read(text, locale) for locale in by_locale} == by_locale


def test_a_year_of_two_digits_has_two_centuries_unless_one_is_far_off():
    this_year = date.today().year
    assert [int(read(f"3 May {in_two_digits(ahead)}")[:4]) - this_year for ahead in (-20, 0, 1, 55)] == [-20, 0, 1, -45]
    for ahead in (2, 30, 49):
        with pytest.raises(Ambiguous, match=r"may be 19.* or 20.*two digits"):
            read(f"3 May {in_two_digits(ahead)}")


@pytest.mark.parametrize(
    ("text", "locale"),
    [
        *(
            (each, None)
            for each in ("15/09/1445", "15 Ramadan 1445", "«15/09/2015» AH", "«2080/01/15» B.S.", "6年3月7日")
        ),
        *(
            (each, None)
            for each in ("17 March 2567", "«15 March 1044» BC", "平成«45年1月13日»", "紀元前«1044年3月15日»")
        ),
        *[("17/03/67", "th"), ("99/03/17", "zh-TW"), ("1403/01/15", "fa"), ("2080/01/15", "ne")],
    ],
)
def test_another_calendar_is_never_taken_for_ours_or_for_no_date(text, locale):
    with pytest.raises(Unparsed, match=r"calendar|era") as failure:
        read(text, locale)
    assert not isinstance(failure.value, NoValue)


@pytest.mark.parametrize(
    "text", ["31/02/2024", "2018-13-01", "1.2.345", "3 items for 2024", "3 out of 2024", "2 days ago 2024", "4 dex2016"]
)
def test_nothing_is_made_up(text):
    with pytest.raises(NoValue, match=re.escape(text)):
        read(text)


@pytest.mark.parametrize("name", ["british", "xx", "", "en-XY", "und-US", 3])
def test_an_unknown_locale_is_refused(name):
    with pytest.raises(Refusal, match=r"locale.*en-GB"):
        Parser(name)


def test_a_label_with_two_readings_has_no_quote():
    with pytest.raises(Ambiguous):
        Parser().find_quote("date", "2024-02-01", "On 01/02/2024")


def outcomes(name, is_told, seed):
    chance, parser = random.Random(f"{name}{seed}"), Parser(name if is_told else None)
    for style in ("short", "medium", "long") * 2:
        day = date(2000, 1, 1) + timedelta(chance.randrange(9000))
        written = format_date(day, style, name)
        try:
            yield written, day.isoformat(), parser.parse("date", written, f"No. 7, {written}: paid")
        except Unparsed:
            yield written, day.isoformat(), None


LOCALES = sorted(name for name in babel.localedata.locale_identifiers() if not re.search("root|[A-Z]{5}", name))


@pytest.mark.parametrize("is_told", [True, False])
def test_what_any_locale_writes_parses_back_or_is_refused(is_told):
    found = [(name, *each) for name in random.Random(0).sample(LOCALES, 100) for each in outcomes(name, is_told, 0)]
    assert [each for each in found if each[3] not in (None, each[2])] == []
    assert sum(each[3] is not None for each in found) > len(found) / 2


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "en_IN", "de", "de_CH", "fr", "es", "pl", "sv", "tr", "ja"])
def test_what_a_usual_locale_writes_is_found_again(locale):
    chance, parser = random.Random(0), Parser(locale)
    for style in ("short", "medium", "long") * 3:
        day, amount = date(2000, 1, 1) + timedelta(chance.randrange(9000)), chance.randrange(10**8) / 100
        written = babel.numbers.format_currency(amount, "EUR", locale=locale)
        text = f"No. 7, {format_date(day, style, locale)}: {written} in all"
        for kind, value in (("date", day.isoformat()), ("amount", amount)):
            assert parser.find_quote(kind, value, text) in text
