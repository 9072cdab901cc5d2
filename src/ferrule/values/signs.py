"""What a dash or a bracket beside an amount means: a sign, mere punctuation, or either."""

from __future__ import annotations

import enum

import regex

MINUS = "\u2212"
DASH = "[-\u2010-\u2015\u2212\u2796]"
LEADING = regex.compile(rf"(?r)({DASH}+|[+±▲△])( *)$")
TRAILING = regex.compile(rf"( ?)({DASH}+)")
CLOSING = {"(": ")", "[": "]", "<": ">"}
# Which of debit and credit is negative depends on whose account it is.
_SIDE = r"(?:DR|Dr|dr|CR|Cr|cr|DB|OD)"
SIDE_BEFORE = regex.compile(
    rf"(?r)(?<!\p{{L}}|\d[ \t]*){_SIDE}\.?[ :]*$"  # unless it ends an earlier amount
    r"|(?i:(?<!\p{L})(minus|negative|moins|menos|минус) $)|(マイナス|마이너스|[负負]) ?$"
)
SIDE_AFTER = regex.compile(
    rf"[ \t]*[(\[]?({_SIDE})(?!\p{{L}})|(?i: \(?(debit|credit|overdrawn|negative|minus|soll|haben)(?! ?[\p{{L}}\d]))"
)
SIDE_LETTER = regex.compile(r" ?([SHDC])(?![\p{L}\d.])")  # on statements in languages with a decimal comma


class Meaning(enum.Enum):
    NEGATIVE = enum.auto()
    POSITIVE = enum.auto()
    PUNCTUATION = enum.auto()
    EITHER = enum.auto()


def of_leading(before: str, mark: str, is_spaced: bool, follows_currency: bool) -> Meaning:
    """`before` is the text up to the mark. `follows_currency` is for the amount's own, as in `€ - 5`."""
    if mark == "+":
        return Meaning.POSITIVE
    if len(mark) > 1:
        return Meaning.PUNCTUATION if len(mark) > 2 or is_spaced else Meaning.EITHER
    if not regex.fullmatch(DASH, mark):  # ▲ is a loss in Japan, and a rise elsewhere
        return Meaning.EITHER
    if follows_currency:
        return Meaning.NEGATIVE
    if is_spaced:
        is_between_words = regex.search(r"(?r)[^\s:=|(\[] $|\d[\p{Sc}%\p{L}]{0,3}$", before)
        return Meaning.PUNCTUATION if is_between_words and mark != MINUS else Meaning.EITHER
    if regex.search(r"(?r)\d[\p{Sc}%\p{Latin}]{0,3}$", before):  # the second half of a range
        return Meaning.PUNCTUATION
    if regex.search(r"(?r)(^|[\s=|(\[,;\"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}])$", before) or mark == MINUS:
        return Meaning.EITHER if mark in "\u2014\u2015" else Meaning.NEGATIVE
    return Meaning.PUNCTUATION if mark == "\u2014" and before[-1:].isalpha() else Meaning.EITHER


def of_trailing(digits: str, mark: str, is_spaced: bool, after: str) -> Meaning:
    """`after` is the text from the mark on."""
    if len(mark) > 1 or regex.match(r"[\p{L}\p{Sc}\d>]" if not is_spaced else r" ?[^\s.,;)|]", after):
        return Meaning.PUNCTUATION
    has_cents = regex.search(r"[.,]\d\d?$", digits)
    return Meaning.NEGATIVE if has_cents and not is_spaced and mark not in "\u2014\u2015" else Meaning.EITHER


def of_brackets(before: str, opening: str, inside: str, follows_currency: bool) -> Meaning:
    """Accounts put a loss in brackets. Prose puts an aside in them, as in "a lamp ($45)", and a list its numbers."""
    is_loss = follows_currency or (stands_alone(before) and not regex.fullmatch(r" ?\d{1,4}", inside))
    return Meaning.NEGATIVE if opening == "(" and is_loss else Meaning.EITHER


def stands_alone(before: str) -> bool:
    """Whether what follows this text is a line, a cell, or the value of a label."""
    return bool(regex.search(r"(?r)(^|[\n\t:=|]|  ) *$", before))
