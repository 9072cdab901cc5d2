"""The symbols, codes and names of currencies, where they stand beside a number."""

from __future__ import annotations

import regex

from ferrule.values.cldr import everywhere
from ferrule.values.excerpt import first_words, is_joined, last_words
from ferrule.values.locales import Locale, home_of, read_locale

EAST_ASIAN = "[円元圓원]"
_OTHER_SPELLINGS = regex.compile(rf"\p{{Sc}}|{EAST_ASIAN}|usd|eur|gbp")
_SHARED_SYMBOLS = {"$": "USD", "£": "GBP", "¥": "JPY"}  # by what is meant most often
_SHORTEST_NAME = 4


def currency_at(text: str, locale: Locale | None) -> str:
    """The one with which the text begins, or else nothing."""
    words = (word for word in first_words(text) if not is_joined(word, text[len(word) :]))
    return next((word for word in words if _is_currency(word, locale)), "")


def currency_ending(text: str, locale: Locale | None) -> str:
    words = (word for word in last_words(text) if not is_joined(text[: -len(word)], word))
    return next((word for word in words if _is_currency(word.removesuffix("."), locale)), "")


def currency_home(currency: str) -> Locale | None:
    """The locale of its country, if it has just one."""
    symbol = currency.removesuffix(".")
    codes = {_SHARED_SYMBOLS[symbol]} if symbol in _SHARED_SYMBOLS else everywhere().currencies.get(symbol, set())
    return home_of(min(codes)) if len(codes) == 1 else None


def _is_currency(word: str, locale: Locale | None) -> bool:
    if word in everywhere().currencies or _OTHER_SPELLINGS.fullmatch(word):
        return True
    spellings = {word.casefold(), word.casefold().removesuffix("s")}
    locales = (each for each in (locale, read_locale("en")) if each)
    return len(word) >= _SHORTEST_NAME and any(spellings & each.currency_words for each in locales)
