"""The words of every language in CLDR, since a text need not be in the locale that was given, nor in any."""

from __future__ import annotations

import pickle
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import regex
from babel import localedata

from ferrule.values.excerpt import plain

Multiples = Mapping[str, set[int]]  # by `multiple_key`, the powers of ten that a word stands for
Words = tuple[str, ...]

LONGEST_ABBREVIATION = 2  # up to this length, case tells words apart
_SHORTEST_MONTH_START = 4


@dataclass
class Everywhere:
    multiples: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    leading_multiples: set[str] = field(default_factory=set)  # these stand before their number, as in Swahili
    currencies: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # codes, by symbol or code
    months: dict[Words, set[tuple[str, int]]] = field(default_factory=lambda: defaultdict(set))  # with the language
    date_words: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # such as "de", by language
    date_orders: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # with a month's name
    before_christ: dict[str, set[Words]] = field(default_factory=lambda: defaultdict(set))  # by language


@cache
def everywhere() -> Everywhere:
    """It takes about half a second, once."""
    found = Everywhere()
    for name in localedata.locale_identifiers():
        # Babel's own loader would keep all thousand locales in memory.
        with open(localedata.resolve_locale_filename(name), "rb") as file:
            own = pickle.load(file)
        _add_numbers(found, own)
        _add_dates(found, own, name.partition("_")[0])
    return found


def multiple_key(word: str) -> str:
    word = word.strip(" .")
    return word if len(word) <= LONGEST_ABBREVIATION else word.casefold()


def symbol_key(symbol: str) -> str:
    return plain(symbol).rstrip(".")


def words_of(text: str) -> Words:
    """Its numbers and words, in lower case and without accents."""
    bare = regex.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", plain(text).casefold()))
    return tuple(regex.findall(r"\d+|[\p{L}\p{M}]+", unicodedata.normalize("NFC", bare)))


def multiples_in(*formats: Mapping[str, Any]) -> tuple[Multiples, Multiples]:
    """Those that lead, and those that follow. For ten million, the pattern "00 M" makes M a million."""
    sides: tuple[dict[str, set[int]], ...] = defaultdict(set), defaultdict(set)
    for magnitude, pattern in (leaf for each in formats for leaf in _leaves(each)):
        written = plain(pattern.pattern.partition(";")[0]).replace("'", "").replace("¤", "")
        if parts := regex.fullmatch(r"([^0]*)(0+)([^0]*)", written):
            for side, word in zip(sides, map(multiple_key, (parts[1], parts[3])), strict=True):
                if word:
                    side[word].add(len(magnitude) - len(parts[2]))
    return dict(sides[0]), dict(sides[1])


def _add_numbers(found: Everywhere, own: Mapping[str, Any]) -> None:
    leading, following = multiples_in(own.get("compact_decimal_formats", {}), own.get("compact_currency_formats", {}))
    found.leading_multiples.update(leading)
    for word, powers in following.items():
        found.multiples[word] |= powers
    for code, symbol in own.get("currency_symbols", {}).items():
        if key := symbol_key(symbol):
            found.currencies[key].add(code)
    for code in own.get("currency_names", {}).keys() - found.currencies.keys():
        found.currencies[code].add(code)


def _add_dates(found: Everywhere, own: Mapping[str, Any], language: str) -> None:
    for context in own.get("months", {}).values():
        for width in ("abbreviated", "wide"):
            for month, name in _leaves(context.get(width)):
                for words in _with_starts(words_of(name)):
                    found.months[words].add((language, month))
    for _, pattern in _leaves(own.get("date_formats")):
        fields = regex.sub("'.*?'", "", pattern.pattern)
        literals = [*regex.findall("'(.*?)'", pattern.pattern), regex.sub("[A-Za-z]", " ", fields)]
        found.date_words[language].update(words_of(" ".join(literals)))
        if "MMM" in fields:
            found.date_orders[language].add("".join(sorted("DY", key=fields.upper().find)))
    found.before_christ[language].update(words_of(name) for era, name in _leaves(own.get("eras")) if era == 0)


def _with_starts(words: Words) -> Iterator[Words]:
    """People shorten a month's name where they like, as in "Sept" and "Febr"."""
    if any(not word.isdecimal() for word in words):
        yield words
    if len(words) == 1:
        yield from ((words[0][:end],) for end in range(_SHORTEST_MONTH_START, len(words[0])))


def _leaves(tree: object) -> Iterator[tuple[Any, Any]]:
    """Each with its own key. What only refers to another part of the data is left out."""
    for key, value in tree.items() if isinstance(tree, Mapping) else ():
        if isinstance(value, Mapping):
            yield from _leaves(value)
        elif not isinstance(value, localedata.Alias | tuple):
            yield key, value
