"""Words such as "million", "Mio." and "k", and whether one means that where it stands."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import regex

from ferrule.values.cldr import LONGEST_ABBREVIATION, Multiples, everywhere, multiple_key
from ferrule.values.currencies import currency_at, currency_home
from ferrule.values.excerpt import first_words, is_joined, last_words
from ferrule.values.locales import Locale, read_locale

_SHORTEST_SURE = 6  # letters; a shorter word of another language may be an everyday word of the text's own
# What people write and CLDR lacks: with a power in English, and otherwise only known to be some multiple.
_INFORMAL_ENGLISH = {"hundred": 2, "lac": 5, "mln": 6, "mn": 6, "Mn": 6, "MM": 6, "mm": 6}
_INFORMAL_ENGLISH |= {"b": 9, "Bn": 9, "BN": 9, "bln": 9, "trn": 12}
_INFORMAL = ("grand", "dozen", "mds", "mrds", "тыщ", "พัน", "ร้อย", "ratus", "trăm", "arab")
# Multiples somewhere, and everyday English.
_NEVER, _NOT_AFTER_A_PRICE = ("a", "grand total", "vote"), ("bill", "bin", "min", "mile")
_WORLDWIDE = ("k", "K", "m", "M")
_HAS_CENTS = regex.compile(r"[.,]\d\d$")


def multiple_at(text: str, locale: Locale | None) -> str:
    """The longest word of any language with which the text begins, or else nothing."""
    if regex.match(r"[\p{Han}\p{Hangul}]", text):
        return ""  # `east_asian_sum` reads those
    known = everywhere().multiples
    for word in first_words(text):
        key, rest = multiple_key(word), text[len(word) :]
        is_known = key in known or key in _INFORMAL or key in _NEVER or _english(key)
        if is_known and (not is_joined(word, rest) or len(currency_at(rest, locale)) > 1):  # as in MSEK
            return word
    word = found[0] if (found := regex.match(r"[\p{L}\p{M}]+", text)) else ""
    stems = (word[:end].casefold() for end in range(_SHORTEST_SURE, len(word)))
    return word if any(stem in known for stem in stems) else ""  # in another grammatical case


def multiple_ending(before: str, has_currency: bool) -> str:
    """One that stands before its amount: "elfu 5" in Swahili, and "T€ 5", "TEUR 5", "€m 5" or "in Mio. € 5"."""
    known, text = everywhere(), before.removesuffix(" ")
    for word in last_words(text):
        key, earlier = multiple_key(word), text[: -len(word)]
        if is_joined(earlier, word) or regex.search(r"(?r)\d ?$", earlier) or key in _NEVER:
            continue
        if key in known.leading_multiples and (len(key) > 1 or text == before or not key.isascii()):
            return word
        if word[-3:] in known.currencies and word[-3:].isupper() and word[:-3] in known.multiples:
            return word
        touches_currency = regex.search(r"(?r)\p{Sc}$", earlier) or (has_currency and text == before)
        is_abbreviation = has_currency and regex.fullmatch(r"\p{Lu}\p{Ll}{2,}\.", word)
        if key in known.multiples and (touches_currency or is_abbreviation):
            return word
    return ""


@dataclass(frozen=True)
class Multiple:
    """A word after a number, with what stands around it."""

    word: str
    locale: Locale | None
    digits: str
    currency: str  # if one came before the word
    gap: str
    rest: str  # the text after the word

    @property
    def is_another_word(self) -> bool:
        key = self._key
        if self._own or self._precedes_currency or not self.gap:
            return False
        if key in _NEVER or (key in _NOT_AFTER_A_PRICE and (self.currency or self.locale)):
            return True
        if len(key) > LONGEST_ABBREVIATION:
            return False
        if "\n" in self.gap:
            return True
        if self.currency or (_english(key) and key != "T"):
            return False
        return self.locale is not None or (len(key) == 1 and bool(regex.search(r"\.\d\d$", self.digits)))  # a tax code

    @property
    def power(self) -> int | None:
        """Of ten. None unless there is just one."""
        powers = self._powers()
        return min(powers) if len(powers) == 1 and not self._is_doubtful_abbreviation() else None

    @cached_property
    def _key(self) -> str:
        return multiple_key(self.word)

    @cached_property
    def _own(self) -> set[int]:
        return self.locale.multiples.get(self._key, set()) if self.locale else set()

    @cached_property
    def _precedes_currency(self) -> bool:
        return bool(currency_at(regex.sub(r"^\.? ?(de |d')?", "", self.rest), self.locale))

    def _powers(self) -> set[int]:
        key, home = self._key, currency_home(self.currency)
        english, anywhere = _english(key), everywhere().multiples.get(key, set())
        at_home = home.multiples.get(key, set()) if home else set()
        if self._own:
            return self._own | at_home
        if english:
            is_english = (self.locale and self.locale.language == "en") or self._is_written_as_in_english(home)
            return english | at_home | (set() if is_english else anywhere)
        is_sure = len(key) >= _SHORTEST_SURE or not key.isascii() or (self._precedes_currency and len(key) > 1)
        return anywhere if is_sure else set()

    def _is_written_as_in_english(self, home: Locale | None) -> bool:
        """A German "Billion" and a Spanish "B" are a million million, and an Indonesian "M" is a billion."""
        if regex.search(r",\d\d?$", self.digits):
            return self._key in _WORLDWIDE and not self.currency
        if regex.match(r" d[e']", self.rest) or self.word.endswith("ions"):
            return self._key in _WORLDWIDE
        if self._key in _WORLDWIDE or not self.gap or regex.search(r"\.\d\d?$", self.digits):
            return True
        if len(self._key) >= _SHORTEST_SURE:
            return self.word.islower() or (home is not None and home.language == "en")
        return self._key == "bn" and bool(self.currency)

    def _is_doubtful_abbreviation(self) -> bool:
        """Without a currency it may be a unit, and after a price it may be the code of a tax."""
        key = self._key
        is_short = len(key) <= LONGEST_ABBREVIATION and regex.match(r"[\p{Latin}\p{Cyrillic}]", key)
        if not is_short or key.lower() == "bn" or (key.lower() == "k" and not self.gap):
            return False
        if key == "T":  # a German's T€ is a thousand
            return bool(self.gap) or not self.currency
        if self._precedes_currency:
            return False
        return not self.currency or bool(self.gap and len(key) == 1 and _HAS_CENTS.search(self.digits))


def _english(key: str) -> set[int]:
    table = _english_multiples()
    return table.get(key) or (table.get(key.removesuffix("s"), set()) if len(key) > 3 else set())


@cache
def _english_multiples() -> Multiples:
    indian = {word: powers for word, powers in read_locale("en-IN").multiples.items() if len(word) > 3}
    informal = {word: {power} for word, power in _INFORMAL_ENGLISH.items()}
    return {**indian, **read_locale("en-GB").multiples, **read_locale("en").multiples, **informal}
