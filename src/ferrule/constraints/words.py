"""Where a quote may begin and end: between words, and never inside a number or an id."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import regex

# These are written without spaces, or with particles joined to the word, so a value may end at any letter.
_UNSPACED = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Arabic", "Hebrew")
_UNSPACED_LETTER = "[[" + "".join(rf"\p{{Script={name}}}" for name in _UNSPACED) + r"\u30fc\uff70]&&\p{L}]"
_IN_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}_\u00ad\u200c\u200d]--{_UNSPACED_LETTER}]"
_BETWEEN_DIGITS = "|".join(
    [
        r"[.:\u066b\u066c](?=\d)",  # 3.14 and 10:30
        r",(?=\d{1,3}(?!\d))",  # 1,250 and 9,99, but not May 5,2026
        r"['\u2019\u00a0\u2009\u202f](?=\d{3}(?!\d))",  # 1'250, and thousands after a space that does not break
    ]
)
_SIGN = rf"(?<!{_IN_WORD}|[-.)%])(?:[-\u2212]\.?|\.)(?=\d)"
_WORD = rf"{_IN_WORD}++(?:(?<=\d)(?:{_BETWEEN_DIGITS}){_IN_WORD}++)*+"
_HYPHEN = r"[-\u2010\u2011]"
_JOINT = rf"[{_HYPHEN}/]"
_UNIT = regex.compile(rf"(?:{_SIGN})?{_WORD}(?P<joined>{_JOINT}{_WORD})*+|\X", regex.V1)
_PARTS = regex.compile(rf"(?<=.)({_JOINT})", regex.V1)
_SMALL = r"\d{1,3}(?:[.,:]\d+)*(?:\p{Ll}{1,3}|[AP]M)?"
_YEAR = r"(?:19|20)\d\d"
_DIGIT = regex.compile(r"\d")
_NO_ID = regex.compile(
    "|".join(
        [
            rf"[-\u2212]?[\d.,]+(?:{_JOINT}\p{{Ll}}+)+",  # 5-star, 9.99/month
            rf"{_SMALL}{_HYPHEN}{_SMALL}",  # 10-20, 9am-5pm
            rf"{_YEAR}{_HYPHEN}{_YEAR}",
        ]
    ),
    regex.V1,
)
_FOLDER = regex.compile(r"(\p{Ll}+)(/)")


def words(text: str) -> Iterator[str]:
    """Cuts the whole text into the pieces that a quote takes whole or not at all."""
    for unit in _UNIT.finditer(text):
        yield from _split_compound(unit[0]) if unit["joined"] else [unit[0]]


def _split_compound(compound: str) -> Iterator[str]:
    """Words joined by hyphens or slashes are one id or date if they hold a digit, unless they are a range or a path."""
    start = 0
    while folder := _FOLDER.match(compound, start):
        yield from folder.groups()
        start = folder.end()
    rest = compound[start:]
    yield from [rest] if _DIGIT.search(rest) and not _NO_ID.fullmatch(rest) else _PARTS.split(rest)


@lru_cache(8)
def boundaries(text: str) -> bytes:
    """For each position, the end included, whether a quote may begin or end there."""
    flags = bytearray(len(text) + 1)
    for position in accumulate(map(len, words(text)), initial=0):
        flags[position] = 1
    return bytes(flags)


def find_span(quote: str, text: str, edges: bytes, start: int = 0) -> int | None:
    """The first position from `start` on at which the quote stands in the text, from one edge to another."""
    start = text.find(quote, start)
    while start >= 0 and not (edges[start] and edges[start + len(quote)]):
        start = text.find(quote, start + 1)
    return None if start < 0 else start
