"""Finds the first match of `stop_regex` in a growing text, without backtracking."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from ferrule.constraints.regex.terms import NOTHING
from ferrule.core.errors import Refusal
from ferrule.core.request import Pattern

_SECONDS_PER_TOKEN = 0.05


class StopPatterns:
    def __init__(self, patterns: Mapping[str, Pattern]) -> None:
        self._patterns = patterns
        self._begun: dict[tuple[str, Pattern], int] = {}  # what remains of a pattern, and where it earliest began

    @property
    def earliest_start(self) -> int | None:
        return min(self._begun.values(), default=None)

    def matches(self, text: str, first_new: int) -> Iterator[tuple[int, int, str]]:
        """The end, the start and the pattern of each match that ends in the new text."""
        deadline = time.thread_time() + _SECONDS_PER_TOKEN
        for position in range(first_new, len(text)):
            begun, self._begun = dict.fromkeys(self._patterns.items(), position) | self._begun, {}
            for (pattern, term), start in sorted(begun.items(), key=lambda item: item[1]):
                if (rest := term.step(ord(text[position]))) is not NOTHING:
                    self._begun.setdefault((pattern, rest), start)
                    if rest.nullable:
                        yield position + 1, start, pattern
                if time.thread_time() > deadline:
                    raise Refusal("stop_regex", "takes too long to match; make it simpler")
