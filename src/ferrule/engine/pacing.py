"""What a step costs, as measured: it sizes steps by time, and tells whether a draft is worth its rows."""

from __future__ import annotations

from ferrule.engine.scheduler import LEAST_PROMPT_ROWS

# A long prompt must stall neither streams, nor more urgent requests, nor aborts.
_SECONDS_WHILE_AWAITED = 0.15
_SECONDS_OTHERWISE = 0.5
_FEW_ROWS = 2
_HIDDEN_SHARE = 0.4  # of a row's cost that waiting for memory can hide
_EARLY_ROWS = 3  # after the first; in a mixture of experts, each of these reads many weights that no other row does
_FORGETTING = 0.002  # with each step of one row, so that one slow step cannot stop drafts for good


class Pacer:
    def __init__(self, most_rows: int, least_rows: int = LEAST_PROMPT_ROWS) -> None:
        self._least_rows = least_rows
        self.most_rows = most_rows
        self._seconds_per_row = 0.004
        self._least_seconds: float | None = None  # to read the weights once
        self._seconds_per_early_row = 0.0

    def budget(self, is_awaited: bool) -> int:
        rows = (_SECONDS_WHILE_AWAITED if is_awaited else _SECONDS_OTHERWISE) / self._seconds_per_row
        return min(self.most_rows, max(self._least_rows, int(rows)))

    def record(self, rows: int, seconds: float) -> None:
        if rows == 1:
            self._seconds_per_early_row *= 1 - _FORGETTING
        elif rows <= 1 + _EARLY_ROWS and self._least_seconds:
            added = min((seconds - self._least_seconds) / (rows - 1), self._least_seconds / 2)
            self._seconds_per_early_row += 0.4 * (added - self._seconds_per_early_row)
        if rows >= LEAST_PROMPT_ROWS:
            self._seconds_per_row += 0.4 * (seconds / rows - self._seconds_per_row)
        elif rows <= _FEW_ROWS:
            least = self._least_seconds or seconds
            self._least_seconds = least + 0.2 * (min(seconds, 2 * least) - least)
            self._seconds_per_row = min(self._seconds_per_row, self._least_seconds / 2)

    def draft_pays(self, chance: float, step_rows: int, more_rows: int, sequences: int, seconds: float = 0) -> bool:
        """If right, the rows spare their sequence a step, which it would have shared with the others."""
        spared = self._seconds(more_rows * sequences) / sequences
        return chance * spared > seconds + self._seconds(step_rows + more_rows) - self._seconds(step_rows)

    def _seconds(self, rows: int) -> float:
        row = self._seconds_per_row
        later = (1 - _HIDDEN_SHARE) * row
        surcharge = max(0, self._seconds_per_early_row - later) * min(rows - 1, _EARLY_ROWS)
        return max(row * rows, (self._least_seconds or 4 * row) + later * (rows - 1) + surcharge)
