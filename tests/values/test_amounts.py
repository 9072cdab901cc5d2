"""Each text has its quote between « and »."""

import random
import re
from decimal import Decimal
from functools import partial

import babel
import pytest
from babel import numbers

from ferrule.values.errors import Ambiguous, Unparsed
from ferrule.values.parser import PATTERNS, Parser


def read(marked, locale=None):
    quote = re.search("«(.*)»", marked)[1]
    return Parser(locale).parse("amount", quote, re.sub("[«»]", "", marked))


PLAIN = {
    "«1,250.00»": 1250, "«1.250,50 €»": 1250.5, "«1 250,50»": 1250.5, "«CHF 1'250.50»": 1250.5, "«1,00,000»": 100_000,
    "«RM250.00»": 250, "«Rs.250»": 250, "«12,5»": 12.5, "«0.125»": 0.125, "«.50»": 0.5, "«1234.567»": 1234.567,
    "«0»": 0, "«$1,250»": 1250, "$«1,250»": 1250, "«1.250.000»": 1_250_000, "«250kr»": 250, "R$ «1.250»": 1250,
    "«1,250»円": 1250, "«１２００»円": 1200, "«١٢٣٫٥» ر.س": 123.5, "«20euros»": 20, "US$«45»": 45,
    "Total.....«45.00»": 45, "Lamp - «$45.00»": 45, "Lamp – «45.00» – paid": 45, "the total—«$45»—was paid": 45,
    "Total ------«45.00»": 45, "10-«20»": 20, "«10»-20": 10, "$10-«$20»": 20, "10 € - «20 €»": 20, "«$10» - $20": 10,
    "a «$45»-a-month plan": 45, "«45»,- €": 45, "Rs. «500»/-": 500, "Fr. «45».–": 45, "+«45.00»": 45,
    "it is («45.00» with tax)": 45, "«$45» a month": 45, "a «$45» bill.": 45, "«$45» grand total": 45,
    "«$50» credit card fee": 50, "<td>«45.00»</td>": 45, "MILK «4.99» T": 4.99, "Qty 2 «250.00»": 250, "«3» lamps": 3,
    "«45.00»\nM Smith": 45, "«3»個": 3, "«500» 千葉": 500, "«$5» $6": 5, "$5 «$6»": 6, "«5»% off": 5,
    "Size M «45.00»": 45, "10.00 CR «45.00»": 45, "«45.00» 2024-01-05": 45, "Paid «$45». Many thanks": 45,
    "«12.50» each": 12.5, "Amount: «45.00» USD.": 45, "«45.00»,paid": 45, "S/.«45»": 45,
}  # fmt: skip
NEGATIVE = [
    "«-$45.00»", "-«$45.00»", "-$«45.00»", "$-«45»", "«$-45»", "Change: –«45.00»", "«−45»", "－«45»円", "€ -«45,00»",
    "€ - «45,00»", "«CHF-45.00»", "-CHF «45»", "Balance: «45.00»-", "«45,00» €-", "«45.00»- 500.00", "«(45.00)»",
    "Net: $(«45.00»)", "Net: (€«45»)", "Loss\t(«45,00» €)", "a loss of $(«45») in May", "a change (-«$45»)",
    "10.00 «-45.00»", "\u200f-«45» ₪", "-\u200e«45»", "差額-«45»円", "-USD $«45»", "Net: («45,00» EUR)",
]  # fmt: skip
MULTIPLIED = {
    "«$1.2m»": 1.2e6, "«3k»": 3000, "«2.5 billion USD»": 2.5e9, "«£1.2» bn": 1.2e9, "«$5Bn»": 5e9, "«$2» M": 2e6,
    "«$1.2T»": 1.2e12, "«$1.2»\nmillion, or $1.25 each": 1.2e6, "a «$5»-million deal": 5e6, "«$1» Billion": 1e9,
    "«2» MILLION": 2e6, "«€5M»": 5e6, "«₹4.5» lakhs": 450_000, "«2» lakh crore": 2e12, "«7» millones de euros": 7e6,
    "«3» mil millones": 3e9, "«3» Mio. €": 3e6, "«5» M€": 5e6, "«5» MSEK": 5e6, "«5» млн руб.": 5e6,
    "«3»万円": 30_000, "«820»百万円": 820e6, "«3»万5000円": 35_000, "3万«5000»円": 35_000, "«1»億2千万円": 1.2e8,
    "«1.5»万亿元": 1.5e12, "«3»만 5000원": 35_000, "«5» ล้านบาท": 5e6, "«1,250»万円": 1.25e7,
    "Net: $(«1.2») million": -1.2e6, "-«$3k»": -3000, "«$1.2m» $3.4m": 1.2e6, "«$2» million 2024": 2e6,
    "EUR «5» bn": 5e9, "«1,5» M€": 1.5e6, "«2» billion": 2e9, "«$5B»": 5e9, "«3» Mrd. Euro": 3e9,
}  # fmt: skip
REFUSED = {
    "«2,418.70» DR": "DR", "«2,418.70Cr»": "Cr", "Balance CR «2,418.70»": "CR", "«45.00» (Dr)": "Dr",
    "«45.00» credit": "credit", "«150,00» S": "debit", "minus «45»": "minus", "a lamp («$45.00»)": "-45 or 45",
    "(«3») lamps": "-3 or 3", "[«45.00»]": "-45", "Adjustment: - «$64.20»": "-64.2", "- «$45» for lunch": "-45",
    "Total:-«45»": "-45", "▲«500»": "-500", "±«5»": "-5", "«45.00» -": "-45", "«500»-": "-500", "«50p»": "hundredths",
    "«75»¢": "hundredths", "«99» cents": "hundredths", "«$5» and 50 cents": "a part", "«3»€50": "a part",
    "3€«50»": "a part", "«1» 1/2": "a part", "«3»万5": "one reading", "«100»多万": "a part", "三万«5000»円": "a part",
    "«2» million 500 thousand": "a part", "«1.2» x 10^6": "a part", "«5m»": "multiple",
    "«1» Billion Euro": "multiple", "«1» billion d'euros": "multiple", "Rp «5» M": "multiple", "«500» T€": "multiple",
    "«500» TEUR": "multiple", "T€ «500»": "multiple", "TEUR «500»": "multiple", "in Mio. € «5»": "multiple",
    "«$5» mil": "multiple", "«5» juta": "multiple", "«₹5L»": "multiple", "«5» миллионами": "multiple",
    "elfu «5»": "multiple", "«$4.99» B": "multiple", "«$1»-2 million": "range", "«3» to 5 million": "range",
    "«12kg»": "no currency", "«5xyz»": "no currency", "«INV45»": "no currency", "1 «250,50» €": "one number or two",
    "«1» 250 000": "one number or two", "«1.2.3»": "no amount", "«12,34,5»": "no amount",
    "«$45.00», refund -$45.00": "several times", "«1234567890123.123456»": "more digits", "«1.250»": "locale",
    "-R «45»": "-45", "Net: («45» crowns)": "-45", "Net: (Xy «45»)": "-45", "«1,5» Bn €": "multiple",
    "«100» bln": "multiple", "«2» B €": "multiple", "«150» billions": "multiple", "€m «5»": "multiple",
    "«3»-5万円": "range", "«2»½": "a part",
}  # fmt: skip


@pytest.mark.parametrize(("text", "value"), [*PLAIN.items(), *((each, -45) for each in NEGATIVE), *MULTIPLIED.items()])
def test_what_adjoins_an_amount_is_understood(text, value):
    assert re.search(PATTERNS["amount"], re.search("«(.*)»", text)[1]) and read(text) == value


@pytest.mark.parametrize("text", REFUSED)
def test_or_else_it_is_the_cause_of_a_failure(text):
    with pytest.raises(Unparsed, match=re.escape(REFUSED[text])):
        read(text)


@pytest.mark.parametrize(
    ("text", "by_locale"),
    [
        ("«1.250»", {"en": 1.25, "de": 1250}),
        ("«1,250 €»", {"en-IE": 1250, "fr": 1.25}),
        ("«1» Billion Euro", {"de": 1e12, "en-GB": 1e9}),
        ("«5» mil", {"es": 5000, "pt-BR": 5000}),
        ("Rp «5» M", {"id": 5e9}),
        ("«₹5L»", {"en-IN": 500_000}),
        ("2 «250,00» €", {"de": 250}),
    ],
)
def test_a_locale_settles_two_readings(text, by_locale):
    with pytest.raises(Unparsed, match="--locale"):
        read(text)
    assert {locale: read(text, locale) for locale in by_locale} == by_locale


def test_a_label_finds_its_quote():
    text = "Of 1,250.00, less RM250.00 and a refund of -$45.00 (1.250)"
    assert [Parser().find_quote("amount", value, text) for value in (250, -45)] == ["RM250.00", "45.00"]
    with pytest.raises(Unparsed, match="45 is no amount"):
        Parser().find_quote("amount", 45, text)
    with pytest.raises(Ambiguous):
        Parser().find_quote("amount", 1250, "It costs 1.250")


def forms(locale, chance):
    """Numbers as this locale writes them, each with its value."""
    own = numbers.get_territory_currencies(locale.territory or "")
    for currency in (chance.choice(["USD", "EUR"]), *own[:1]):
        value = Decimal(chance.randrange(1, 10 ** chance.randrange(3, 10))) / 100 * chance.choice([1, -1])
        yield numbers.format_decimal(value, locale=locale), value
        for kind in ("standard", "accounting"):
            yield numbers.format_currency(value, currency, None, locale, False, kind), value
        for power in range(3, 15):
            # Two digits survive the rounding of every compact form.
            value = Decimal(chance.choice([1, 1.5, 2, 5, 7.5])).scaleb(power) * chance.choice([1, 1, -1])
            for write in (
                partial(numbers.format_compact_currency, currency=currency),
                partial(numbers.format_compact_decimal, format_type="short"),
                partial(numbers.format_compact_decimal, format_type="long"),
            ):
                if locale.language != "sw" or write.keywords == {"format_type": "long"}:  # Babel miscounts the others
                    yield write(value, locale=locale, fraction_digits=1), value


def parsed(parser, quote, text):
    try:
        return parser.parse("amount", quote, text)
    except Unparsed:
        return None


def outcomes(name, is_told, seed):
    locale, chance = babel.Locale.parse(name), random.Random(f"{name}{seed}")
    parser, english = Parser(name if is_told else None), Parser("en-GB")
    for written, value in forms(locale, chance):
        # The model may quote as little as the first digits.
        if digits := re.search(r"\d([\d.,'’\u00a0\u202f]*\d)?", written):
            found, in_english = (parsed(each, digits[0], f"Total: {written}\nThank you") for each in (parser, english))
            # With no locale, nothing tells a Javanese €1M from an English one.
            if is_told or found in (None, value) or found != in_english or not re.search("[MmkB]|bn|billion", written):
                yield written, float(value), found


LOCALES = sorted(name for name in babel.localedata.locale_identifiers() if not re.search("root|[A-Z]{5}", name))


@pytest.mark.parametrize("is_told", [True, False])
def test_what_any_locale_writes_parses_back_or_is_refused(is_told):
    names = random.Random(0).sample(LOCALES, 60)
    found = [(name, *outcome) for name in names for outcome in outcomes(name, is_told, 0)]
    assert [each for each in found if each[3] not in (None, each[2])] == []
    assert sum(each[3] is not None for each in found) > len(found) / 2
