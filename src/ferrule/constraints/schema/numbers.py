"""Sets of JSON numbers, and how to finish one that has been begun."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice, product

_UNSIGNED = "(0|[1-9][0-9]*)"
_EXPONENT = "([eE][+-]?[0-9]{1,3})"
_WHOLE = re.compile(rf"-?{_UNSIGNED}(\.[0-9]+)?{_EXPONENT}?")
_BEGUN = re.compile(rf"(-?){_UNSIGNED}?(?:(\.)([0-9]*))?")
# Past these, and what the bounds call for, a model is taken to be writing digits for ever.
_MOST_CHARACTERS = 80  # a 256-bit integer fits
_MOST_ZEROS = 24
_SUSPECT_ZEROS = 12
_SPARE_ZEROS = 2  # after the last place that a step allows
_FLOAT_DIGITS = 17
_FLOAT_EXPONENTS = -323, 308
_TRIES_PER_LENGTH = 24
_LENGTHS_TRIED = 6
_EXPONENTS_TRIED = 12


def read_number(text: str) -> float | None:
    value = json.loads(text) if len(text) < 1000 and _WHOLE.fullmatch(text) else None
    return None if isinstance(value, float) and not math.isfinite(value) else value


def runs_on(text: str) -> bool:
    """Whether a number that can take no more digits looks like a model's loop, and not like a value."""
    return len(text) > _MOST_CHARACTERS or text.endswith("0" * _SUSPECT_ZEROS)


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
    values: tuple[float, ...] | None = None  # if given, the rest has been applied already

    def holds(self, value: float) -> bool:
        if self.values is not None:
            return value in self.values and (isinstance(value, int) or not self.integer)
        return (
            (isinstance(value, int) or not self.integer)
            and self.low <= value <= self.high
            and value not in self.excluded
            and all(_divisible(value, step) for step in self.multiples)
            and not any(_divisible(value, step) for step in self.non_multiples)
        )

    def meet(self, other: Number) -> Number | None:
        integer = self.integer or other.integer
        for finite, rest in ((self, other), (other, self)):
            if finite.values is not None:
                kept = tuple(value for value in finite.values if rest.holds(value))
                return replace(finite, integer=integer, values=kept) if kept else None
        met = Number(
            integer,
            max(self.low, other.low),
            min(self.high, other.high),
            self.excluded | other.excluded,
            tuple(dict.fromkeys(self.multiples + other.multiples)),
            tuple(dict.fromkeys(self.non_multiples + other.non_multiples)),
        )
        return None if met.low > met.high or (met.integer and 1 in met.non_multiples) else met

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """Of the listed values. Beside 1.5, a model that is denied `1.0` would be led from `1.` to the wrong one."""
        values = self.values or ()
        if self.integer or len(values) == 1 or all(isinstance(value, int) for value in values):
            return tuple(map(repr, values))
        return tuple(dict.fromkeys(text for value in values for text in _spellings(value)))

    @cached_property
    def syntax(self) -> re.Pattern[str]:
        """How the numbers may be written. It knows their sign and their places, and leaves the rest to `finish`."""
        sign = "-" if self.high < 0 else "-?" * (self.low < 0)
        if not self.multiples:
            return re.compile(rf"{sign}{_UNSIGNED}(\.[0-9]+)?{_EXPONENT}?")
        places = min(map(_places, self.multiples))
        fraction = f"[0-9]{{1,{places}}}0{{0,{_SPARE_ZEROS}}}" if places else f"0{{1,{_SPARE_ZEROS}}}"
        scientific = "" if self._fine_steps else rf"|[1-9]\.[0-9]+{_EXPONENT}"
        return re.compile(rf"{sign}({_UNSIGNED}(\.{fraction})?{_EXPONENT}?{scientific})")

    def finish(self, begun: str, avoid: Collection[object] = ()) -> str | None:
        """A short number that starts with `begun`."""
        if self.values is not None:
            texts = (text for text in self.spellings if text.startswith(begun))
            return min((text for text in texts if read_number(text) not in avoid), key=len, default=None)
        if len(begun) > _MOST_CHARACTERS + self._magnitude or "0" * (_MOST_ZEROS + self._magnitude + 1) in begun:
            return None
        for text in self._candidates(begun, _TRIES_PER_LENGTH + len(avoid)):
            value = read_number(text)
            if value is not None and value not in avoid and self.holds(value) and self._is_well_written(text):
                return text
        return None

    def _is_well_written(self, text: str) -> bool:
        """An exponent could rescue any digits, and turn a price of 3.333 into 33.33.

        So the digits before one must be allowed by themselves, or be scientific notation that keeps to the places.
        """
        mantissa, has_exponent, _ = text.lower().partition("e")
        if not (self.integer or self.syntax.fullmatch(text)):
            return False
        if not has_exponent or self.holds(value := float(mantissa)):
            return True
        return 1 <= abs(value) < 10 and all(_divisible(value, step) for step in self._fine_steps)

    @cached_property
    def _fine_steps(self) -> tuple[float, ...]:
        return tuple(step for step in self.multiples if step <= 1)

    @cached_property
    def _magnitude(self) -> int:
        """How many zeros it can take to get near the bounds and steps."""
        small = [each for each in (self.low, self.high) if 0 < abs(each) < 1]
        sizes = [max(self.low, -self.high, 1), *small, *self.multiples, *self.non_multiples]
        return int(max(abs(math.log10(abs(each))) for each in sizes))

    @cached_property
    def _most_places(self) -> int:
        """That can be needed to meet the bounds and steps."""
        given = [each for each in (self.low, self.high, *self.multiples, *self.non_multiples) if abs(each) < math.inf]
        return 0 if self.integer else max(map(_places, given), default=0) + 3

    def _candidates(self, begun: str, tries: int) -> Iterator[str]:
        yield begun
        if not (parts := _BEGUN.fullmatch(begun)):
            yield from self._with_whole_exponent(begun)
            return
        sign, whole, point, decimals = (part or "" for part in parts.groups())
        runs = (run for run in self._runs(sign, whole, point, decimals) if run[2])
        for each_sign, places, magnitudes in islice(runs, _LENGTHS_TRIED):
            yield from (each_sign + _decimal(units, places) for units in magnitudes[:tries])
        if len(whole) == 1 and whole != "0" and not self.integer:
            yield from self._scientific(sign, whole, point, decimals, tries)

    def _runs(self, sign: str, whole: str, point: str, decimals: str) -> Iterator[tuple[str, int, range]]:
        """A sign, a count of places and the magnitudes that can follow, by the number of digits added."""
        digits = whole + decimals
        for added in range(1, _MOST_ZEROS + self._magnitude + 1):
            for more_places in range(min(added, self._most_places) + 1):
                more_whole, places = added - more_places, len(decimals) + more_places
                if (point or whole == "0") if more_whole else not whole:
                    continue
                first = int(digits) * 10**added if digits else 10 ** (added - 1) * (more_whole > 1)
                last = (int(digits or 0) + 1) * 10**added - 1
                for each in (sign,) if sign or whole else ("", "-"):
                    yield each, places, self._units(first, last, places, each == "-")

    def _scientific(self, sign: str, whole: str, point: str, decimals: str, tries: int) -> Iterator[str]:
        exponents = [each for each in self._exponents(sign == "-", 0) if each][:_EXPONENTS_TRIED]
        for added, exponent in product(range(bool(point and not decimals), _FLOAT_DIGITS), exponents):
            places, first = len(decimals) + added, int(whole + decimals) * 10**added
            if any(places > _places(step) + _SPARE_ZEROS for step in self._fine_steps):
                return
            magnitudes = self._units(first, first + 10**added - 1, places - exponent, sign == "-")
            yield from (f"{sign}{_decimal(units, places)}e{exponent}" for units in magnitudes[:tries])

    def _with_whole_exponent(self, begun: str) -> Iterator[str]:
        mantissa, _, written = begun.lower().partition("e")
        if self.integer or (value := read_number(mantissa)) is None:
            return
        stem, digits = begun.removesuffix(written), written.lstrip("+-")
        for exponent in self._exponents(value < 0, Decimal(mantissa).adjusted()) if value else [0]:
            signs = ("-",) if exponent < 0 else ("", "+") if exponent else ("", "+", "-")
            texts = (f"{sign}{abs(exponent):0{width}}" for sign in signs for width in range(len(digits), 4))
            if text := next((each for each in texts if each.startswith(written)), None):
                yield stem + text

    def _exponents(self, negative: bool, own: int) -> list[int]:
        """Those that can bring a mantissa within the bounds, short ones first. Its first digit is worth 10**own."""
        low, high = (-self.high, -self.low) if negative else (self.low, self.high)
        if high <= 0:
            return []
        low = max([low, *self.multiples])
        first = Decimal(repr(low)).adjusted() if low > 0 else _FLOAT_EXPONENTS[0]
        last = Decimal(repr(high)).adjusted() if high < math.inf else _FLOAT_EXPONENTS[1]
        return sorted(range(first - own, last - own + 1), key=abs)

    def _units(self, first: int, last: int, places: int, negative: bool) -> range:
        """The magnitudes from `first` to `last`, in units of the last place, that the bounds and steps allow."""
        low, high = (-self.high, -self.low) if negative else (self.low, self.high)
        scale = 10**places if places >= 0 else Fraction(1, 10**-places)
        if low > -math.inf:
            first = max(first, math.ceil(exact(low) * scale))
        if high < math.inf:
            last = min(last, math.floor(exact(high) * scale))
        step = math.lcm(*((exact(each) * scale).numerator for each in self.multiples))
        if any(Fraction(step) / scale % exact(each) == 0 for each in self.non_multiples):
            return range(0)
        first = max(first, int(negative))
        return range(first + -first % step, last + 1, step)


def _divisible(value: float, step: float) -> bool:
    return exact(value) % exact(step) == 0


def _places(value: float) -> int:
    return len(f"{Decimal(repr(value)):f}".partition(".")[2].rstrip("0"))


def _decimal(units: int, places: int) -> str:
    text = str(units).zfill(places + 1)
    return f"{text[:-places]}.{text[-places:]}" if places else text


def _spellings(value: float) -> Iterator[str]:
    yield repr(value)
    decimal, places = Decimal(repr(value)), _places(value)
    yield from (f"{decimal:.{places + zeros}f}" for zeros in range(_SPARE_ZEROS + 1))
    if 0 < abs(value) < 0.01 or 10_000 <= abs(value) < 10**_FLOAT_DIGITS:
        mantissa, exponent = f"{decimal.normalize():e}".split("e")
        signed = int(exponent)
        for digits in (mantissa,) if "." in mantissa else (mantissa, mantissa + ".0"):
            yield from (f"{digits}{e}{signed:{form}}" for e in "eE" for form in ("", "+", "+03"))
