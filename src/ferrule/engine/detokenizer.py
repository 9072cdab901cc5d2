"""Turns token bytes into text that is safe to send: whole characters, and no start of a stop string."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence

from ferrule.core.request import Pattern
from ferrule.engine.stop_patterns import StopPatterns


class Detokenizer:
    """`may_stop` is asked, with the text that would be the answer, before a stop string takes effect."""

    def __init__(
        self,
        stops: Sequence[str],
        keep_stop: bool,
        may_stop: Callable[[str], bool],
        patterns: Mapping[str, Pattern] | None = None,
        drops_first_space: bool = False,
    ) -> None:
        self._patterns = StopPatterns(patterns) if patterns else None
        self.text = ""
        self._stops = stops
        self._keep_stop = keep_stop
        self._may_stop = may_stop
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._taken = 0
        self._safe = 0  # where a stop string may have begun
        self._stopped = False
        self._drops_space = drops_first_space

    def add(self, piece: bytes) -> str | None:
        """Returns the stop string that this piece completes, having cut the text there."""
        if self._drops_space and piece:
            piece, self._drops_space = piece.removeprefix(b" "), False
        old = len(self.text)
        self.text += self._decoder.decode(piece)
        matches = list(self._patterns.matches(self.text, old)) if self._patterns else []
        for stop in self._stops:
            start = max(self._taken if not self._keep_stop else 0, old + 1 - len(stop)) - 1
            while (start := self.text.find(stop, start + 1)) >= 0:
                matches.append((start + len(stop), start, stop))
        for end, start, stop in sorted(matches):
            answer = self.text[: end if self._keep_stop else start]
            if self._may_stop(answer):
                self.text, self._stopped = answer, True
                return stop
        if not self._keep_stop:
            self._safe = self._safe_end()
        return None

    def take(self, final: bool) -> str:
        if final and not self._stopped:
            self.text += self._decoder.decode(b"", final=True)
        start = self._taken
        self._taken = len(self.text) if final or self._stopped or self._keep_stop else self._safe
        return self.text[start : self._taken]

    def _safe_end(self) -> int:
        begun = self._patterns.earliest_start if self._patterns else None
        end = len(self.text) if begun is None else begun
        for stop in self._stops:
            start = max(self._safe, len(self.text) + 1 - len(stop)) - 1
            while 0 <= (start := self.text.find(stop[0], start + 1)) < end:
                if stop.startswith(self.text[start:]):
                    end = start
        return end
