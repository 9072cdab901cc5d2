"""Tells how a JSON value goes on if it is being copied from the prompt, as most extracted values are."""

from __future__ import annotations

import re
from typing import NamedTuple

LONGEST_VALUE = 96  # bytes; the end of a longer one is distinct enough to be looked up by itself
_MOST_WORDS = 5  # more are prose, which runs on past its commas
_PLACES_TRIED = 32

_OPEN_VALUE = re.compile(rb'(?:": ?|[\[,]\s*)"(?P<string>[^"\\]*)\Z|": ?(?P<number>-?[0-9.]+)\Z')
_WORD_BYTE = re.compile(rb"[0-9A-Za-z\x80-\xff]")
_WORD = re.compile(rb"[0-9A-Za-z\x80-\xff]+")
# A mark between two letters, as in an address or a date, is part of the word.
_NEXT_WORD = re.compile(rb"[ \-'./:@_,+]?[0-9A-Za-z\x80-\xff]{1,24}")
_NEXT_DIGITS = re.compile(rb"\.?[0-9]{1,24}")
_STRING_ENDS = (b'",', b'"}', b'"]', b'"')
_NUMBER_ENDS = (b",", b"}", b"]")


class Value(NamedTuple):
    text: bytes
    is_number: bool

    @property
    def ends(self) -> tuple[bytes, ...]:
        """What may close it, the likeliest first."""
        return _NUMBER_ENDS if self.is_number else _STRING_ENDS


def open_value(answer: bytes) -> Value | None:
    """The string or number that the answer stops in."""
    match = _OPEN_VALUE.search(answer, max(0, len(answer) - LONGEST_VALUE))
    return Value(match["number"] or match["string"], bool(match["number"])) if match else None


def rest_of_copy(value: Value, prompt: bytes) -> bytes | None:
    """The next word or part of one, or nothing if the value is likely to end. None means that there is no telling."""
    end = _end_of_last(value.text, prompt)
    if end is None or prompt.startswith(b'"', end):  # the prompt's own JSON shows what comes after that
        return None
    following = (_NEXT_DIGITS if value.is_number else _NEXT_WORD).match(prompt, end)
    words = _WORD.findall(value.text)
    if not following:
        return b"" if len(words) <= _MOST_WORDS else None
    is_name = not any(word[:1].islower() for word in words) and any(word[:1].isupper() for word in words)
    leaves_name = is_name and following[0].startswith(b" ") and following[0][1:2].islower()
    return b"" if leaves_name else following[0]


def _end_of_last(text: bytes, prompt: bytes) -> int | None:
    """Only a place at the start of a word counts."""
    limit = len(prompt)
    for _ in range(_PLACES_TRIED):
        start = prompt.rfind(text, 0, limit)
        if start < 0:
            break
        if not (start and _WORD_BYTE.match(prompt, start - 1)):
            return start + len(text)
        limit = start + len(text) - 1
    return None
