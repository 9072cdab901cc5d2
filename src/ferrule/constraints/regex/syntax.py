"""Parses the pattern syntax that ECMA-262 and Python share, and the common extras of each."""

from __future__ import annotations

import re
import string
from array import array
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import regex

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.ranges import Ranges


class PatternError(ValueError):
    pass


class Chars(NamedTuple):
    """One character, as each dialect reads it."""

    ecma: Ranges
    python: Ranges

    def inverted(self) -> Chars:
        return Chars(ranges.complement(self.ecma), ranges.complement(self.python))


@dataclass(frozen=True, eq=False)
class Group:
    options: tuple[tuple[Node, ...], ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    item: Node
    low: int
    high: int | None


@dataclass(frozen=True, eq=False)
class LookaheadAssertion:
    group: Group
    positive: bool


@dataclass(frozen=True, eq=False)
class LookbehindAssertion:
    group: Group
    positive: bool


Anchor = Literal["^", "$", "b", "B"]
Node = Chars | Group | Repeat | LookaheadAssertion | LookbehindAssertion | Anchor

_COUNT = re.compile(r"\{(\d+)\}|\{(\d*),(\d*)\}")
_GROUP_OPENING = re.compile(r"\?(?:([is]*):|P?<[^\W\d]\w*>|(<?[=!]))")
_CODE = re.compile(r"[xu]\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_PROPERTY = re.compile(r"[pP](?:\{[\w=^ &-]+\}|[A-Z])")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "0": "\0", "b": "\b"}
_ANCHORS: dict[str, Anchor] = {"^": "^", "$": "$", r"\A": "^", r"\Z": "$", r"\z": "$", r"\b": "b", r"\B": "B"}
_ECMA_CLASSES = {
    "d": ranges.of(string.digits),
    "w": ranges.of(string.digits + string.ascii_letters + "_"),
    "s": ranges.union(ranges.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"), [(0x2000, 0x200A)]),
}


@lru_cache(64)
def _members(expression: str) -> Ranges:
    every_character = array("I", range(ranges.LAST + 1)).tobytes().decode("utf-32", "surrogatepass")
    # The final check uses `regex`, to which combining marks are word characters too.
    engines = {"p": [regex], "w": [re, regex]}.get(expression[1].lower(), [re])
    runs = (run for engine in engines for run in engine.finditer(expression + "+", every_character))
    return ranges.union((run.start(), run.end() - 1) for run in runs)


def shorthand(letter: str) -> Chars:
    chars = Chars(_ECMA_CLASSES[letter.lower()], _members("\\" + letter.lower()))
    return chars.inverted() if letter.isupper() else chars


def parse(pattern: str) -> Group:
    flags = re.match(r"\(\?([is]+)\)", pattern)
    parser = _Parser(pattern, flags.end() if flags else 0)
    group = parser.options(flags[1] if flags else "")
    if parser.at < len(pattern):
        raise parser.error("has a ')' that closes nothing")
    return group


class _Parser:
    def __init__(self, pattern: str, at: int) -> None:
        self.pattern, self.at = pattern, at

    def error(self, what: str) -> PatternError:
        return PatternError(f"{what}, at character {self.at}")

    def options(self, flags: str) -> Group:
        options: list[list[Node]] = [[]]
        while self.at < len(self.pattern) and self.pattern[self.at] != ")":
            if self._skip("|"):
                options.append([])
            else:
                options[-1].append(self._quantified(self._atom(flags)))
        return Group(tuple(map(tuple, options)))

    def _skip(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def _read(self, expression: re.Pattern[str]) -> re.Match[str] | None:
        found = expression.match(self.pattern, self.at)
        self.at = found.end() if found else self.at
        return found

    def _next(self) -> str:
        if self.at == len(self.pattern):
            raise self.error("ends too early")
        self.at += 1
        return self.pattern[self.at - 1]

    def _quantified(self, item: Node) -> Node:
        if count := self._read(_COUNT):
            low, high = count[1] or count[2] or "0", count[1] or count[3]
            if len(low + high) > 18 or (high and int(low) > int(high)):
                raise self.error("has an impossible count")
            item = Repeat(item, int(low), int(high) if high else None)
        elif self.pattern[self.at : self.at + 1] in ("*", "+", "?"):
            mark = self._next()
            item = Repeat(item, int(mark == "+"), 1 if mark == "?" else None)
        else:
            return item
        self._skip("?")  # laziness does not change what matches
        return item

    def _atom(self, flags: str) -> Node:
        for text, anchor in _ANCHORS.items():
            if self._skip(text):
                return anchor
        if self.pattern[self.at] in "*+?" or _COUNT.match(self.pattern, self.at):
            raise self.error("has a quantifier with nothing to repeat")
        if self._skip("("):
            return self._group(flags)
        if self._skip("."):
            breaks = Chars((), ()) if "s" in flags else Chars(ranges.of("\n\r\u2028\u2029"), ranges.of("\n"))
            return breaks.inverted()
        if self._skip("["):
            return self._bracket(flags)
        return _merged([self._character()], flags)

    def _group(self, flags: str) -> Node:
        opening = self._read(_GROUP_OPENING)
        if not opening and self._skip("?"):
            raise self.error("has a flag or a kind of group that is not supported")
        group = self.options(flags + (opening[1] or "" if opening else ""))
        if not self._skip(")"):
            raise self.error("has a '(' that is never closed")
        if not (opening and opening[2]):
            return group
        return (LookbehindAssertion if "<" in opening[2] else LookaheadAssertion)(group, "=" in opening[2])

    def _bracket(self, flags: str) -> Chars:
        inverted = self._skip("^")
        members: list[Chars | int] = []
        while not (members and self._skip("]")):
            if re.match(r"\[:\^?[a-z]+:\]", self.pattern[self.at : self.at + 12]):
                raise self.error("has a POSIX class, which is not supported")
            member = self._character()
            if isinstance(member, int) and not self.pattern.startswith("-]", self.at) and self._skip("-"):
                last = self._character()
                if isinstance(last, Chars):
                    members += [ord("-"), last]
                elif last < member:
                    raise self.error("has a range that runs backwards")
                else:
                    members.append(Chars(((member, last),), ((member, last),)))
            members.append(member)
        return _merged(members, flags).inverted() if inverted else _merged(members, flags)

    def _character(self) -> Chars | int:
        character = self._next()
        if character != "\\":
            return ord(character)
        if found := self._read(_CODE):
            code = int(found[found.lastindex or 0], 16)
            if 0xD800 <= code < 0xDC00 and (low := self._read(_LOW_SURROGATE)):
                return 0x10000 + (code - 0xD800 << 10) + int(low[1], 16) - 0xDC00
            return code
        if found := self._read(_PROPERTY):
            try:
                return Chars(*[_members("\\" + found[0])] * 2)
            except regex.error:
                raise self.error("names an unknown Unicode property") from None
        character = self._next()
        if character in "dDwWsS":
            return shorthand(character)
        is_octal = character == "0" and self.pattern[self.at : self.at + 1].isdigit()
        if is_octal or (character.isascii() and character.isalnum() and character not in _CONTROLS):
            raise self.error(f"has the back-reference or escape \\{character}, which is not supported")
        return ord(_CONTROLS.get(character, character))


def _merged(members: list[Chars | int], flags: str) -> Chars:
    sets = [each if isinstance(each, Chars) else Chars(((each, each),), ((each, each),)) for each in members]
    ecma, python = (ranges.union(*side) for side in zip(*sets, strict=True))
    return Chars(_both_cases(ecma), _both_cases(python)) if "i" in flags else Chars(ecma, python)


def _both_cases(chars: Ranges) -> Ranges:
    letters = (chr(code) for low, high in chars for code in range(low, min(high, 0x5FF) + 1))
    return ranges.union(chars, ranges.of(each.swapcase() for each in letters if each.swapcase().swapcase() == each))
