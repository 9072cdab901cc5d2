"""Each request's share of the engine's thread, for the work that is its own: masks, picks, guesses and stop strings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

_LEAST_SECONDS = 0.05


class Shares:
    """Before the model's pass, and again after it, a request may take as long as that pass did."""

    def __init__(self, others_wait: Callable[[object], bool]) -> None:
        self.pass_seconds = 0.0
        self._others_wait = others_wait
        self._spent: defaultdict[object, float] = defaultdict(float)

    def charge(self, caller: object, seconds: float) -> None:
        self._spent[caller] += seconds

    def is_used_up(self, caller: object) -> bool:
        return self._spent[caller] > max(_LEAST_SECONDS, self.pass_seconds) and self._others_wait(caller)

    def renew(self) -> None:
        self._spent.clear()
