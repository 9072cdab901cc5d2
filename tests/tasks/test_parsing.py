import random
import re
from datetime import date, timedelta

import pytest
from babel.dates import format_date
from babel.numbers import format_currency

from ferrule import Refusal
from ferrule.tasks.parsing import PATTERNS, Ambiguous, Parser, Unparsed

DATES = ["13/01/2018", "01/13/2018", "13.1.18", "2018-01-13", "2018/1/13", "20180113", "13-JAN-18", "13JAN2018"]
DATES += ["13th of January, 2018", "Jan. 13, 2018", "13 January\n2018", "13. Januar 2018", "13 de enero de 2018"]
DATES += ["2018年1月13日", "2018년 1월 13일", "2018-Jan-13", "2018-01-13T23:30:00-05:00", "13 января 2018"]
AMOUNTS = {"1,250.00": 1250, "1.250,50 €": 1250.5, "1 250,50": 1250.5, "CHF 1'250.50": 1250.5, "1,00,000": 100_000}
AMOUNTS |= {"RM250.00": 250, "Rs.250": 250, "12,5": 12.5, "0.125": 0.125, ".50": 0.5, "1234.567": 1234.567, "0": 0}
AMOUNTS |= {"-$5.10": -5.1, "$-5": -5, "(5.00)": -5, "\u22125": -5, "$1,250": 1250, "1.250.000": 1_250_000}
AMOUNTS |= {"$1.2m": 1_200_000, "3k": 3000, "2.5 billion USD": 2_500_000_000, "3万円": 30_000, "250kr": 250}


@pytest.mark.parametrize("locale", [None, "en-US", "de", "ja"])
@pytest.mark.parametrize("quote", DATES)
def test_a_date_with_one_reading_needs_no_locale(quote, locale):
    if (quote, locale) in [("13.1.18", "ja"), ("13-JAN-18", "ja")]:
        assert Parser(locale).parse("date", quote) == "2013-01-18"
    else:
        assert re.search(PATTERNS["date"], quote) and Parser(locale).parse("date", quote) == "2018-01-13"


@pytest.mark.parametrize("quote", AMOUNTS)
def test_an_amount_with_one_reading_needs_no_locale(quote):
    assert re.search(PATTERNS["amount"], quote) and Parser().parse("amount", quote) == AMOUNTS[quote]


@pytest.mark.parametrize(
    ("kind", "quote", "by_locale"),
    [
        ("date", "01/02/2024", {"en-GB": "2024-02-01", "en_US": "2024-01-02", "de": "2024-02-01"}),
        ("date", "01/02/24", {"fr": "2024-02-01", "en-US": "2024-01-02", "ja": "2001-02-24"}),
        ("amount", "1.250", {"en": 1.25, "de": 1250}),
        ("amount", "1,250 €", {"en-IE": 1250, "fr": 1.25}),
    ],
)
def test_two_readings_are_named_and_a_locale_settles_them(kind, quote, by_locale):
    with pytest.raises(Ambiguous, match=r"may be .* or .*--locale"):
        Parser().parse(kind, quote)
    assert {locale: Parser(locale).parse(kind, quote) for locale in by_locale} == by_locale


def test_english_alone_settles_no_date_and_an_unknown_locale_is_refused():
    with pytest.raises(Ambiguous):
        Parser("en").parse("date", "01/02/2024")
    with pytest.raises(Refusal, match=r"locale.*en-GB"):
        Parser("british")


@pytest.mark.parametrize(
    ("kind", "quote"),
    [
        *(("date", each) for each in ("31/02/2024", "32/01/18", "2018-13-01", "March 2024", "3 March", "1.2.345")),
        *(("date", each) for each in ("2 days ago", "3 items for 2024", "3 March at 10")),
        *(("amount", each) for each in ("1.2.3", "12,34,5", "none", "5m")),
    ],
)
def test_nothing_is_made_up(kind, quote):
    with pytest.raises(Unparsed, match=re.escape(quote)):
        Parser().parse(kind, quote)


def test_a_quote_that_stops_before_million_is_not_a_millionth():
    assert Parser().parse("amount", "$1.2", "Sales were $1.2 million, or $1.25 each.") == 1_200_000
    assert Parser().parse("amount", "2", "2 millionaires") == 2


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "en_IN", "de", "de_CH", "fr", "es", "pl", "sv", "tr", "ja"])
def test_what_a_locale_writes_is_found_again(locale):
    chance, parser = random.Random(0), Parser(locale)
    for style in ("short", "medium", "long") * 3:
        day, amount = date(2000, 1, 1) + timedelta(chance.randrange(9000)), chance.randrange(10**8) / 100
        text = f"No. 7, {format_date(day, style, locale)}: {format_currency(amount, 'EUR', locale=locale)} in all"
        for kind, value in (("date", day.isoformat()), ("amount", amount)):
            assert parser.find_quote(kind, value, text) in text


def test_the_quote_is_whole_words_and_a_missing_one_is_named():
    text = "On 01/02/2024, 1,250.00 less RM250.00"
    assert Parser().find_quote("amount", 250, text) == "RM250.00"
    with pytest.raises(Unparsed, match="99 is no amount"):
        Parser().find_quote("amount", 99, text)
    with pytest.raises(Ambiguous):
        Parser().find_quote("date", "2024-02-01", text)
