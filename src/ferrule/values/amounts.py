"""Reads an amount from its digits outwards. Whatever adjoins them is understood, or is the cause of a failure."""

from __future__ import annotations

import unicodedata
from decimal import Decimal

import regex

from ferrule.core.errors import brief
from ferrule.values import numbers, signs
from ferrule.values.currencies import EAST_ASIAN, currency_at, currency_ending, currency_home
from ferrule.values.errors import GIVE_A_LOCALE, Ambiguous, NoValue, Unparsed
from ferrule.values.excerpt import Excerpt, is_joined
from ferrule.values.locales import Locale
from ferrule.values.multiples import Multiple, multiple_at, multiple_ending
from ferrule.values.signs import Meaning

_SUBUNIT_WORDS = "cents?|centimes?|centavos?|c[ée]ntimos?|pence|pais[ae]|[øö]re|cts?|rappen|коп\\w*"
_SUBUNIT = rf"(?:¢|[角毛銭]|(?i:{_SUBUNIT_WORDS})(?!\p{{L}}))"
_IN_SUBUNITS = regex.compile(rf"[pc](?!\p{{L}})| ?{_SUBUNIT}| [pc](?![\p{{L}}./])")
# As in "$5 and 50 cents", "3€50", "1 1/2", "1.2 x 10^6" and "100多万".
_GOES_ON = regex.compile(
    rf"\D{{1,16}}\d\d? ?{_SUBUNIT}"
    r"|[\p{Sc}元块]\d| \d/\d(?![\d/])| ?[x×*] ?10(\^|\p{No})|[多余餘여][万萬亿億만억]"
)
_RANGE = regex.compile(rf" ?(?:{signs.DASH}|~|\p{{L}}{{1,3}}) ?\p{{Sc}}?(\d[\d.,]*)( ?)")
_NO_CENTS = regex.compile(rf"[.,/]{signs.DASH}{{1,2}}(?!\d)")  # as in 45,- and 500/-
_GAP = regex.compile(r"-(?=\p{L}{3})| {0,2}\n? {0,2}")
_USE_A_QUOTE = "x-quote gives it as it is written"


def read_amount(excerpt: Excerpt, locale: Locale | None) -> int | float:
    return _Amount(excerpt, locale).read()


class _Amount:
    """`_start` and `_end` move outwards, over each thing that has been understood."""

    def __init__(self, excerpt: Excerpt, locale: Locale | None) -> None:
        self._text, self._locale = excerpt.text, locale
        if not (digits := regex.search(r"\d(.*\d)?", excerpt.text, pos=excerpt.start, endpos=excerpt.end)):
            raise NoValue(f"{brief(excerpt.quote)} is no amount")
        self._start, self._end = numbers.whole_digits(self._text, *digits.span())
        self._digits = self._text[self._start : self._end]
        self._currency, self._power = "", 0
        self._signs: list[Meaning] = []
        self._opening: int | None = None  # where a bracket stands that has yet to be closed

    @property
    def _before(self) -> str:
        return self._text[: self._start]

    @property
    def _after(self) -> str:
        return self._text[self._end :]

    def read(self) -> int | float:
        self._refuse_spaced_groups()
        value = self._east_asian_number()
        self._refuse_numerals()
        while self._take_currency_before() or self._take_sign_before() or self._take_opening():
            pass
        while self._take_word_after() or self._take_closing() or self._take_dash_after():
            pass
        self._refuse_words_before()
        self._refuse_more_after()
        value = (self._number() if value is None else value).scaleb(self._power)
        if self._has_loose_sign() or Meaning.EITHER in self._signs or len(self._signs) > 1:
            advice = f"what stands beside it may be a minus sign or mere punctuation, and {_USE_A_QUOTE}"
            raise Ambiguous(self._written(), {self._plain(-value), self._plain(value)}, advice)
        return self._plain(-value if Meaning.NEGATIVE in self._signs else value)

    def _number(self) -> Decimal:
        readings = numbers.readings_of(self._digits)
        if not readings:
            is_like_an_id = regex.fullmatch(r"\d+(\.\d+){2,}", self._digits)
            raise (NoValue if is_like_an_id else Unparsed)(f"{brief(self._written())} is no amount")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self._locale:
            return readings[self._locale.decimal_sign]
        # What groups digits in a currency's own country does so everywhere, since a price has no three decimals.
        home = currency_home(self._currency)
        point = "." if regex.search(EAST_ASIAN, self._written()) else home and home.decimal_sign
        if point and point not in self._digits:
            return readings[point]
        raise Ambiguous(self._written(), [self._plain(each.scaleb(self._power)) for each in readings.values()])

    def _east_asian_number(self) -> Decimal | None:
        if not (span := numbers.east_asian_span(self._text, self._start, self._end)):
            return None
        self._start, self._end = span
        if (value := numbers.east_asian_sum(self._written())) is None:
            raise self._unparsed("is no number with one reading")
        return value

    def _take_currency_before(self) -> bool:
        before = self._before.removesuffix(" ")
        if currency := self._own_currency(before):
            self._currency, self._start = self._currency or currency, len(before) - len(currency)
        return bool(currency)

    def _own_currency(self, before: str) -> str:
        """The one that ends this text, unless it ends an earlier amount, as in "10 € - 20 €"."""
        currency = currency_ending(before, self._locale)
        earlier = before[: len(before) - len(currency)]
        if self._text[len(before)].isdecimal():
            return "" if earlier[-1:].isdecimal() else currency
        is_lone_letter = len(currency) == 1 and currency.isalpha() and not self._is_local(currency)
        return "" if is_lone_letter or regex.search(r"(?r)\d( ?[\p{L}.]{1,4})? ?$", earlier) else currency

    def _take_sign_before(self) -> bool:
        if not (mark := signs.LEADING.search(self._before)):
            return False
        earlier = self._text[: mark.start()]
        follows_currency = not self._currency and bool(self._own_currency(earlier.removesuffix(" ")))
        meaning = signs.of_leading(earlier, mark[1], bool(mark[2]), follows_currency)
        if meaning is not Meaning.PUNCTUATION:
            self._signs.append(meaning)
            self._start = mark.start()
        return meaning is not Meaning.PUNCTUATION

    def _take_opening(self) -> bool:
        bracket = regex.search(r"(?r)([(\[<]) ?$", self._before) if self._opening is None else None
        if not bracket or not regex.match(rf"[^\d\n(<]{{0,24}}\{signs.CLOSING[bracket[1]]}", self._after):
            return False
        self._opening = self._start = bracket.start()
        return True

    def _take_word_after(self) -> bool:
        """A multiple or a currency."""
        self._refuse_side_or_subunit()
        stop = "." if self._power and self._after.startswith(".") else ""  # of an abbreviation
        gap = stop + (found[0] if (found := _GAP.match(self._after, len(stop))) else "")
        rest = self._after[len(gap) :]
        word, currency = multiple_at(rest, self._locale), currency_at(rest, self._locale)
        if word and word == currency and self._is_local(word):
            if word.upper() in ("K", "M"):
                raise self._unparsed("ends in a letter that may be a currency or a multiple", after=len(gap + word))
        elif word and len(word) >= len(currency):
            return self._take_multiple(
                Multiple(word, self._locale, self._digits, self._currency, gap, rest[len(word) :])
            )
        begins_next = regex.match(rf" ?{signs.DASH}?\(?\d" if self._currency else r"\d", rest[len(currency) :])
        if not currency or gap not in (stop, f"{stop} ") or begins_next:
            return False
        self._currency = self._currency or currency
        self._end += len(gap + currency)
        return True

    def _take_multiple(self, multiple: Multiple) -> bool:
        if multiple.is_another_word:
            return False
        self._end += len(multiple.gap + multiple.word)
        if multiple.power is None or multiple.power < self._power:
            raise self._unparsed(f"may end in a multiple or in another word; {GIVE_A_LOCALE}")
        self._power += multiple.power
        return True

    def _take_closing(self) -> bool:
        if self._opening is None or not (closing := regex.match(r"\.? ?[)\]>]", self._after)):
            return False
        before, opening = self._text[: self._opening], self._text[self._opening]
        inside = self._text[self._opening + 1 : self._end]
        if not regex.search(rf"{signs.DASH}|\+", inside):  # a sign of its own leaves the brackets as punctuation
            self._signs.append(signs.of_brackets(before, opening, inside, self._start < self._opening))
        self._opening, self._end = None, self._end + closing.end()
        return True

    def _take_dash_after(self) -> bool:
        if no_cents := _NO_CENTS.match(self._after):
            self._end += no_cents.end()
            return True
        if not (mark := signs.TRAILING.match(self._after)):
            return False
        meaning = signs.of_trailing(self._digits, mark[2], bool(mark[1]), self._after[mark.end() :])
        if meaning is not Meaning.PUNCTUATION:
            self._signs.append(meaning)
            self._end += mark.end()
        return meaning is not Meaning.PUNCTUATION

    def _has_loose_sign(self) -> bool:
        """One beyond a word that is no known currency, as in "-Xy 5" and "Net: (5 crowns)"."""
        if self._opening is not None and signs.stands_alone(self._text[: self._opening]):
            return True
        mark = regex.search(rf"(?r)(?:^|[\s:])({signs.DASH}|\()\p{{L}}{{1,3}}\.? ?$", self._before)
        if mark and mark[1] == "(":
            return self._after.startswith(")") and signs.stands_alone(self._text[: mark.start(1)])
        return bool(mark)

    def _refuse_spaced_groups(self) -> None:
        """A plain space may group digits, or part a count from a price."""
        may_group = self._locale.groups_with_spaces if self._locale else not regex.search(r"\.\d\d$", self._digits)
        before = regex.search(r"(?r)(?<![\d.,:/-])[1-9]\d{0,2} $", self._before)
        after = regex.match(r" \d{3}(?!\d|[.:/-]\d)(,\d+)?", self._after)
        why = f"may be one number or two, and only {brief(self._digits)} was quoted; {GIVE_A_LOCALE}"
        if may_group and before and regex.fullmatch(r"\d{3}([ ']\d{3})*(,\d+)?", self._digits):
            raise self._unparsed(why, before=len(before[0]))
        if may_group and after and regex.fullmatch(r"[1-9]\d{0,2}([ ']\d{3})*", self._digits):
            raise self._unparsed(why, after=after.end())

    def _refuse_numerals(self) -> None:
        """Such as 五 and ½, and the whole that goes with "3€50" or "1/2"."""
        neighbours = (each for each in (self._before[-1:], self._after[:1]) if each)
        has_numeral = any(unicodedata.numeric(each, None) is not None for each in neighbours)
        if has_numeral or regex.search(r"(?r)\d\p{Sc}$|(?<![\d/])\d/$", self._before):
            raise self._unparsed("may be only a part of its number", before=2, after=1)

    def _refuse_side_or_subunit(self) -> None:
        has_decimal_comma = regex.search(r",\d\d$", self._digits)
        if side := signs.SIDE_AFTER.match(self._after) or (has_decimal_comma and signs.SIDE_LETTER.match(self._after)):
            raise self._of_a_side(after=side.end())
        if subunit := _IN_SUBUNITS.match(self._after):
            raise self._unparsed(f"may count hundredths of its currency; {_USE_A_QUOTE}", after=subunit.end())

    def _refuse_words_before(self) -> None:
        if side := signs.SIDE_BEFORE.search(self._before):
            raise self._of_a_side(before=len(side[0]))
        if word := multiple_ending(self._before, bool(self._currency) and not self._text[self._start].isdecimal()):
            raise self._unparsed(f"follows {brief(word)}, which may be a multiple")
        letters = regex.search(r"(?r)([\p{L}\p{M}]+)\.?$", self._before)
        if letters and self._text[self._start].isdecimal() and is_joined(letters[1], "a"):
            raise self._unparsed("begins with letters that are no currency", before=len(letters[0]))

    def _refuse_more_after(self) -> None:
        after = self._after
        if self._text[self._end - 1].isdecimal() and is_joined("a", after):
            raise self._unparsed("ends in letters that are no currency or multiple", after=len(after.split()[0]))
        # A table's "1.2m 3.4m" is two amounts, and "2 million 500 thousand" is one.
        own_end = regex.escape(regex.sub(r"(?s).*\d", "", self._written()))
        has_smaller_term = self._power and regex.match(
            rf" ?(?![\d.,]+{own_end})\d{{1,3}}(?![\d.,]* ?\p{{Sc}}|[\d/:-])", after
        )
        if more := has_smaller_term or _GOES_ON.match(after):
            raise self._unparsed("may be only a part of its number", after=more.end())
        if not self._power and (upper := _RANGE.match(after)):
            rest = after[upper.end() :]
            word = multiple_at(rest, self._locale)
            multiple = Multiple(word, self._locale, upper[1], self._currency, upper[2], rest[len(word) :])
            is_east_asian = numbers.east_asian_power(rest[:1]) and self._text[self._end - 1].isdecimal()
            if is_east_asian or (word and not multiple.is_another_word):
                raise self._unparsed(
                    "may be a range, whose multiple holds for both ends", after=upper.end() + len(word)
                )

    def _is_local(self, symbol: str) -> bool:
        return self._locale is not None and symbol in self._locale.currency_symbols

    def _plain(self, value: Decimal) -> int | float:
        if value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) != value:
            raise self._unparsed("has more digits than a number in JSON keeps")
        return float(value)

    def _written(self, before: int = 0, after: int = 0) -> str:
        return self._text[max(0, self._start - before) : self._end + after].strip()

    def _of_a_side(self, before: int = 0, after: int = 0) -> Unparsed:
        why = f"has a word for debit, credit or minus, which does not settle its sign; {_USE_A_QUOTE}"
        return self._unparsed(why, before, after)

    def _unparsed(self, why: str, before: int = 0, after: int = 0) -> Unparsed:
        return Unparsed(f"{brief(self._written(before, after))} {why}")
