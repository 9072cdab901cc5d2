"""Sizes steps by time, so that a long prompt stalls neither streams nor aborts."""

from __future__ import annotations

from ferrule.engine.scheduler import LEAST_PROMPT_ROWS

_SECONDS_WHILE_DECODING = 0.15
_SECONDS_OTHERWISE = 0.5


class Pacer:
    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._seconds_per_row = 0.004

    def budget(self, decoding: bool) -> int:
        rows = (_SECONDS_WHILE_DECODING if decoding else _SECONDS_OTHERWISE) / self._seconds_per_row
        return min(self._most_rows, max(LEAST_PROMPT_ROWS, int(rows)))

    def record(self, rows: int, seconds: float) -> None:
        if rows >= LEAST_PROMPT_ROWS:  # a smaller step waits for memory, and says little about a row's cost
            self._seconds_per_row += 0.4 * (seconds / rows - self._seconds_per_row)
