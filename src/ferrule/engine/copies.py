"""Tells how a JSON answer goes on if its values are copied from the prompt, as most extracted values are.

It learns where each key's value starts and where it stops, so a list's first item teaches the rest.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, MutableMapping
from typing import NamedTuple

_UNREAD_BYTES = 160  # a value that is longer is distinct enough to be looked up by its end
_MOST_WORDS = 5  # more are prose, which runs on past its commas
_PLACES_TRIED = 32
_LEARNING, _LASTING_LEARNING = 0.4, 0.15
_WITHIN_A_WORD = 0.9
# How often a value starts at each kind of place, before its key has shown its own habits.
_START_ODDS = {
    "next word": 0.3,
    "next line": 0.25,
    "next name": 0.2,
    "same start": 0.1,
    "second word": 0.1,
    "last word": 0.1,
}

_LEAD = rb'(?:"(?P<key>[^"\\]*)": ?(?:\[\s*)?|,\s*)'
_CLOSED_VALUE = re.compile(_LEAD + rb'(?:"(?P<string>[^"\\]*)"(?=[^:])|(?P<number>-?[0-9.]+)(?=[^0-9.]))')
_OPEN_VALUE = re.compile(_LEAD + rb'(?:"(?P<string>[^"\\]*)|(?P<number>-?[0-9.]+)|(?<=: ))\Z')
_LETTER = rb"[0-9A-Za-z\x80-\xff]"
_WORD = re.compile(_LETTER + rb"{1,24}")
_NAME = re.compile(rb"(?<!%b)[A-Z]" % _LETTER)
_NUMBER = re.compile(rb"(?<![0-9.])[0-9]{1,24}")
_NEXT_WORD = re.compile(rb'(?P<gap>[^"\\0-9A-Za-z\x80-\xff]{0,3})(?P<word>%b{1,24})' % _LETTER)
_NEXT_DIGITS = re.compile(rb"\.?[0-9]{1,24}")
_STRING_ENDS = (b'",', b'"},', b'"}', b'"],', b'"]', b'"')
_NUMBER_ENDS = (b",", b"},", b"}", b"]")


class Hunch(NamedTuple):
    texts: tuple[bytes, ...]  # that may come next, the likeliest first
    chance: float


class _Copy(NamedTuple):
    """The last value that was found in the prompt."""

    key: bytes
    start: int
    end: int
    furthest: int  # of all the values' ends


class _Gap(NamedTuple):
    """Between two words, where a value could stop."""

    words_before: int
    marks: bytes
    leaves_name: bool

    @property
    def stop_odds(self) -> float:
        if self.marks == b" ":
            return 0.7 if self.leaves_name else 0.3
        is_within_a_word = len(self.marks) == 1 and self.marks != b"\n"  # as in an address or a date
        return 0.15 if is_within_a_word else 0.8 if self.words_before <= _MOST_WORDS else 0.4


class Odds:
    """How often something has happened: in this answer, and before it is seen here, in earlier ones."""

    def __init__(self, earlier: MutableMapping[Hashable, float]) -> None:
        self._earlier, self._own = earlier, dict[Hashable, float]()

    def of(self, event: Hashable, prior: float) -> float:
        return self._own[event] if event in self._own else self._earlier.get(event, prior)

    def learn(self, event: Hashable, prior: float, happened: bool) -> None:
        own, earlier = self.of(event, prior), self._earlier.get(event, prior)
        self._own[event] = own + _LEARNING * (happened - own)
        self._earlier[event] = earlier + _LASTING_LEARNING * (happened - earlier)


class Copier:
    def __init__(self, prompt: bytes, text_start: int, odds: Odds) -> None:
        """`text_start` is where the last message begins."""
        self._prompt, self._lowered = prompt, prompt.lower()
        self._last = _Copy(b"", text_start, text_start, text_start)
        self._unread = b""
        self._odds = odds

    def read(self, written: bytes) -> None:
        """Takes what has been added to the answer."""
        self._last, unread = self._follow(self._unread + written, learns=True)
        self._unread = unread[-_UNREAD_BYTES:]

    def hunch(self, guessed: bytes) -> Hunch | None:
        """What follows the answer and these guesses: the next word or part of one, or the value's end."""
        last, rest = self._follow(self._unread + guessed, learns=False)
        if not (value := _OPEN_VALUE.search(rest)):
            return None
        last, text = last._replace(key=value["key"] or last.key), value["string"] or value["number"]
        if not text:
            return self._first_word(last, is_number=value["string"] is None)
        start = self._find(text, last)
        if start is None or self._prompt.startswith(b'"', end := start + len(text)):
            return None  # the prompt's own JSON shows what comes after a quote
        if value["number"]:
            digits = _NEXT_DIGITS.match(self._prompt, end)
            return Hunch((digits[0],) if digits else _NUMBER_ENDS, _WITHIN_A_WORD)
        return self._next_word(last.key, start, end)

    def _follow(self, answer: bytes, learns: bool) -> tuple[_Copy, bytes]:
        """The last copy in it, and what comes after its last whole value."""
        last, read = self._last, 0
        for value in _CLOSED_VALUE.finditer(answer):
            last, read = last._replace(key=value["key"] or last.key), value.end()
            text = value["string"] or value["number"]
            start = self._find(text, last) if text else None
            if learns:
                self._learn_start(last, start)
            if start is not None:
                last = _Copy(last.key, start, start + len(text), max(last.furthest, start + len(text)))
                if learns:
                    self._learn_stop(last)
        return last, answer[read:]

    def _starts(self, last: _Copy) -> list[tuple[float, str, int]]:
        """Where the next value could begin, the likeliest first."""
        prompt, line_end = self._prompt, self._prompt.find(b"\n", last.furthest)
        words = [word.start() for word in _WORD.finditer(prompt, last.start, last.end)]
        found = {
            "next word": _WORD.search(prompt, last.end),
            "next line": _WORD.search(prompt, line_end) if line_end >= 0 else None,
            "next name": _NAME.search(prompt, last.end),
        }
        places = {kind: match.start() for kind, match in found.items() if match}
        places |= {"same start": words[0], "second word": words[:2][-1], "last word": words[-1]} if words else {}
        return sorted(((self._odds.of((last.key, kind), _START_ODDS[kind]), kind, at) for kind, at in places.items()))[
            ::-1
        ]

    def _first_word(self, last: _Copy, is_number: bool) -> Hunch | None:
        if is_number:
            number = _NUMBER.search(self._prompt, last.end)
            return Hunch((number[0],), _START_ODDS["next word"]) if number else None
        for chance, _, start in self._starts(last):
            if word := _WORD.match(self._prompt, start):
                return Hunch((word[0],), chance)
        return None

    def _next_word(self, key: bytes, start: int, end: int) -> Hunch:
        following = _NEXT_WORD.match(self._prompt, end)
        if not following:
            return Hunch(_STRING_ENDS, _WITHIN_A_WORD)
        text = re.sub(rb"\s+", b" ", following[0])
        if not following["gap"] or not _WORD.match(self._prompt, end - 1):
            return Hunch((text,), _WITHIN_A_WORD)
        gap = self._gap(start, following)
        stops = self._odds.of((key, gap), gap.stop_odds)
        return Hunch(_STRING_ENDS, stops) if stops > 0.5 else Hunch((text,), 1 - stops)

    def _gap(self, start: int, following: re.Match[bytes]) -> _Gap:
        words = _WORD.findall(self._prompt, start, following.start())
        is_name = not any(word[:1].islower() for word in words) and any(word[:1].isupper() for word in words)
        return _Gap(min(len(words), _MOST_WORDS + 1), following["gap"], is_name and following["word"][:1].islower())

    def _find(self, text: bytes, last: _Copy) -> int | None:
        text = text.lower()
        places = (*(start for _, _, start in self._starts(last)), *self._nearest(text, last.end))
        return next((start for start in places if self._lowered.startswith(text, start)), None)

    def _nearest(self, text: bytes, origin: int) -> Iterator[int]:
        """The first place after the origin, and the last before it. Only the start of a word counts."""
        for is_forward in (True, False):
            start = origin - is_forward
            for _ in range(_PLACES_TRIED):
                lowered = self._lowered
                start = lowered.find(text, start + 1) if is_forward else lowered.rfind(text, 0, start + len(text) - 1)
                if start < 0:
                    break
                if not (start and _WORD.match(lowered, start - 1)):
                    yield start
                    return

    def _learn_start(self, last: _Copy, start: int | None) -> None:
        for _, kind, place in self._starts(last):
            self._odds.learn((last.key, kind), _START_ODDS[kind], place == start)

    def _learn_stop(self, copy: _Copy) -> None:
        for word in _WORD.finditer(self._prompt, copy.start, copy.end):
            if (following := _NEXT_WORD.match(self._prompt, word.end())) and following["gap"]:
                gap = self._gap(copy.start, following)
                self._odds.learn((copy.key, gap), gap.stop_odds, word.end() == copy.end)
