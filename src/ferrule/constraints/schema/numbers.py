"""Sets of JSON numbers, and how to finish one that has been begun."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice

_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BEGUN = re.compile(r"(-?)(0|[1-9][0-9]*)?(?:(\.)([0-9]*))?")
_SPARE_CHARACTERS = 32  # beyond what the bounds call for; stops a model that would write digits for ever
_TRIES_PER_LENGTH = 24
_LENGTHS_TRIED = 6


def read_number(text: str) -> float | None:
    value = json.loads(text) if len(text) < 1000 and _WHOLE.fullmatch(text) else None
    return None if isinstance(value, float) and not math.isfinite(value) else value


@lru_cache(1024, typed=True)
def exact(value: float) -> Fraction:
    """The decimal that was written, not the nearest binary fraction."""
    return Fraction(repr(value))


@dataclass(frozen=True)
class Number:
    integer: bool = False
    low: float = -math.inf
    high: float = math.inf
    excluded: frozenset[float] = frozenset()  # an exclusive bound is also listed here
    multiples: tuple[float, ...] = ()
    non_multiples: tuple[float, ...] = ()
    places: int | None = None  # the most digits after the point
    values: tuple[float, ...] | None = None  # if given, the rest has been applied already

    def holds(self, value: float) -> bool:
        if self.values is not None:
            return value in self.values and (isinstance(value, int) or not self.integer)
        return (
            (isinstance(value, int) or not self.integer)
            and self.low <= value <= self.high
            and value not in self.excluded
            and all(all(_divisible(value, step)) for step in self.multiples)
            and not any(any(_divisible(value, step)) for step in self.non_multiples)
            and (self.places is None or (exact(value) * 10**self.places).denominator == 1)
        )

    def meet(self, other: Number) -> Number | None:
        for finite, rest in ((self, other), (other, self)):
            if finite.values is not None:
                kept = tuple(value for value in finite.values if rest.holds(value))
                return replace(finite, values=kept) if kept else None
        met = Number(
            self.integer or other.integer,
            max(self.low, other.low),
            min(self.high, other.high),
            self.excluded | other.excluded,
            tuple(dict.fromkeys(self.multiples + other.multiples)),
            tuple(dict.fromkeys(self.non_multiples + other.non_multiples)),
            min((each.places for each in (self, other) if each.places is not None), default=None),
        )
        return None if met.low > met.high or (met.integer and 1 in met.non_multiples) else met

    def finish(self, begun: str, avoid: Collection[object] = ()) -> str | None:
        """A short number that starts with `begun`."""
        if self.values is not None:
            texts = (text for text in map(repr, self.values) if text.startswith(begun))
            return min((text for text in texts if read_number(text) not in avoid), key=len, default=None)
        for text in self._candidates(begun, _TRIES_PER_LENGTH + len(avoid)):
            value = read_number(text)
            if value is not None and value not in avoid and self.holds(value):
                return text
        return None

    @cached_property
    def _reach(self) -> tuple[int, int]:
        """How many characters a number may have, and how many places can be needed to meet the bounds."""
        given = [
            each for each in (self.low, self.high, *self.multiples, *self.non_multiples) if 0 < abs(each) < math.inf
        ]
        magnitude = int(max((abs(math.log10(abs(each))) for each in given), default=0))
        places = max((len(str(exact(each).denominator)) for each in given), default=0) + 2
        return _SPARE_CHARACTERS + magnitude, 0 if self.integer else places if self.places is None else self.places

    def _candidates(self, begun: str, tries: int) -> Iterator[str]:
        if len(begun) > self._reach[0]:
            return
        yield begun
        if not (parts := _BEGUN.fullmatch(begun)):  # in an exponent
            yield from (begun + digit for digit in "0123456789")
            return
        runs = (run for run in self._runs(*(part or "" for part in parts.groups())) if run[2])
        for sign, places, magnitudes in islice(runs, _LENGTHS_TRIED):
            for text in (str(units).zfill(places + 1) for units in magnitudes[:tries]):
                yield sign + (f"{text[:-places]}.{text[-places:]}" if places else text)

    def _runs(self, sign: str, whole: str, point: str, decimals: str) -> Iterator[tuple[str, int, range]]:
        """A sign, a count of places and the magnitudes that can follow, by the number of digits added."""
        length, most_places = self._reach
        digits = whole + decimals
        for added in range(1, length - len(sign + digits + point) + 1):
            for more_places in range(min(added, most_places) + 1):
                more_whole, places = added - more_places, len(decimals) + more_places
                if (point or whole == "0") if more_whole else not whole:
                    continue
                first = int(digits) * 10**added if digits else 10 ** (added - 1) * (more_whole > 1)
                last = (int(digits or 0) + 1) * 10**added - 1
                for each in (sign,) if sign or whole else ("", "-"):
                    yield each, places, self._units(first, last, places, each == "-")

    def _units(self, first: int, last: int, places: int, negative: bool) -> range:
        """The magnitudes from `first` to `last`, in units of the last place, that the bounds and steps allow."""
        low, high = (-self.high, -self.low) if negative else (self.low, self.high)
        if low > -math.inf:
            first = max(first, math.ceil(exact(low) * 10**places))
        if high < math.inf:
            last = min(last, math.floor(exact(high) * 10**places))
        step = math.lcm(*((exact(each) * 10**places).numerator for each in self.multiples))
        too_fine = self.places is not None and places > self.places
        if too_fine or any(Fraction(step, 10**places) % exact(each) == 0 for each in self.non_multiples):
            return range(0)
        first = max(first, int(negative))
        return range(first + -first % step, last + 1, step)


def _divisible(value: float, step: float) -> tuple[bool, bool]:
    """As decimals, and as validators that divide binary floats see it."""
    as_decimals = exact(value) % exact(step) == 0
    try:
        return as_decimals, (value / step).is_integer() if isinstance(step, float) else value % step == 0
    except OverflowError:
        return as_decimals, as_decimals
