"""A quote with the text on both sides of it, in plain digits, spaces and punctuation."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

_REACH = 48  # characters on each side
_INVISIBLE = "\u061c\u200b\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069\ufeff\r"
_GROUPING_SPACE = regex.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_LONGEST_PHRASE = 28
_UNSPACED = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_IN_WORD = regex.compile("(?![\u30fc" + "".join(rf"\p{{{name}}}" for name in _UNSPACED) + r"])[\p{L}\p{M}]")
_PLAIN = {"\u066b": ".", "\u066c": "'", "\u2019": "'"}


class Excerpt(NamedTuple):
    text: str
    start: int  # of the quote
    end: int

    @classmethod
    def of(cls, text: str, start: int, end: int) -> Excerpt:
        pieces = text[max(0, start - _REACH) : start], text[start:end], text[end : end + _REACH]
        before, quote, after = map(plain, pieces)
        return cls(before + quote + after, len(before), len(before) + len(quote))

    @property
    def quote(self) -> str:
        return self.text[self.start : self.end]


def plain(text: str) -> str:
    return "".join(map(_plain_character, _GROUPING_SPACE.sub("'", text)))


@lru_cache(4096)
def _plain_character(character: str) -> str:
    if character in _INVISIBLE:
        return ""
    if character.isdecimal():
        return str(int(character))
    if unicodedata.decomposition(character).startswith(("<wide>", "<small>")):
        return unicodedata.normalize("NFKC", character)
    return " " if unicodedata.category(character) == "Zs" else _PLAIN.get(character, character)


def is_joined(left: str, right: str) -> bool:
    """Whether one word runs from the end of `left` into `right`."""
    return bool(_IN_WORD.match(left[-1:]) and _IN_WORD.match(right[:1]))


def first_words(text: str) -> Iterator[str]:
    """Each start of the text that may be a symbol or a short phrase, the longest first."""
    starts = (text[:size] for size in range(min(len(text), _LONGEST_PHRASE), 0, -1))
    return (start for start in starts if start[0] not in " ." and start[-1] not in " .\n")


def last_words(text: str) -> Iterator[str]:
    ends = (text[-size:] for size in range(min(len(text), _LONGEST_PHRASE), 0, -1))
    return (end for end in ends if end[0] not in " .\n" and end[-1] != " ")
