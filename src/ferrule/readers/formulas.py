"""A spreadsheet runs a CSV cell that looks like a formula, unless an apostrophe stands before it."""

from __future__ import annotations

import re

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_MAYBE_GUARDED = re.compile(f"'*(?:{_FORMULA.pattern})")


def guarded(cell: str, is_reversible: bool) -> str:
    """To be reversible, a cell that looks guarded already gets one more apostrophe."""
    return f"'{cell}" if (_MAYBE_GUARDED if is_reversible else _FORMULA).match(cell) else cell


def unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _MAYBE_GUARDED.match(cell) else cell
