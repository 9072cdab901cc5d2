"""What one locale settles, from Unicode's CLDR as Babel has it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import babel
from babel import numbers

from ferrule.core.errors import Refusal, brief
from ferrule.values.cldr import Multiples, multiples_in, symbol_key

_NAME = re.compile(r"([a-z]{2,3})(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?")


@dataclass(frozen=True, eq=False)
class Locale:
    language: str
    territory: str | None
    date_order: str | None  # such as "DMY"; None for English with no region, which has both orders
    decimal_sign: str
    groups_with_spaces: bool
    multiples: Multiples
    currency_symbols: frozenset[str]  # of its own territory
    currency_words: frozenset[str]  # such as "euro", in lower case


def read_locale(name: object) -> Locale:
    parts = _NAME.fullmatch(name.lower().replace("_", "-")) if isinstance(name, str) else None
    locale = parts and _locale(parts[0])
    if parts and not locale and parts[1] != "en":  # as in de-US; the regions of English differ too much for that
        locale = _locale(parts[1])
    if not locale or (parts and parts[1] == "und"):
        raise Refusal("locale", f"should be a name such as en-GB, en-US or de, but is {brief(name)}")
    return locale


def home_of(currency: str) -> Locale | None:
    """A currency's code begins with that of its country, if it has one."""
    return _locale(f"und-{currency[:2]}")


@lru_cache(256)
def _locale(name: str) -> Locale | None:
    with suppress(ValueError, babel.UnknownLocaleError):
        return _facts(babel.Locale.parse(name, sep="-"))
    return None


def _facts(locale: babel.Locale) -> Locale:
    pattern = re.sub("'.*?'", "", locale.date_formats["short"].pattern).upper()
    likely = babel.core.get_global("likely_subtags").get(locale.language, "")
    territory = locale.territory or likely.rpartition("_")[2]
    symbols = (numbers.get_currency_symbol(code, locale) for code in numbers.get_territory_currencies(territory))
    return Locale(
        language=locale.language,
        territory=territory,
        date_order=None if str(locale) == "en" else "".join(sorted("DMY", key=pattern.find)),
        decimal_sign=numbers.get_decimal_symbol(locale),
        groups_with_spaces=numbers.get_group_symbol(locale).isspace(),
        multiples=multiples_in(locale.compact_decimal_formats, locale.compact_currency_formats)[1],
        currency_symbols=frozenset(map(symbol_key, symbols)),
        currency_words=frozenset(name.casefold().split()[-1] for name in locale.currencies.values()),
    )
