"""Why a quote gives no value. Each message begins with the words of the text."""

from __future__ import annotations

from collections.abc import Collection

from ferrule.core.errors import FerruleError, brief

Value = str | int | float  # a date in ISO form, or a number
GIVE_A_LOCALE = "give a locale, such as --locale en-GB or en-US"


class Unparsed(FerruleError):
    """The text has a value there, but it cannot be read with certainty."""


class NoValue(Unparsed):
    """The quote only looks like a date or an amount, so a field that may be empty is."""


class Ambiguous(Unparsed):
    def __init__(self, written: str, readings: Collection[Value], advice: str = GIVE_A_LOCALE) -> None:
        self.readings = sorted(readings, key=str)
        super().__init__(f"{brief(written)} may be {' or '.join(map(str, self.readings))}; {advice}")
