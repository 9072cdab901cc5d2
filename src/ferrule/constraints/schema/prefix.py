"""The start of a JSON document, read one character at a time. It knows no schema, and trusts the grammar on syntax."""

from __future__ import annotations

import enum
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ferrule.constraints.schema.numbers import read_number
from ferrule.constraints.schema.shapes import WORDS, identity

MAX_DEPTH = 100
_WORDS = {word.text: word.value for word in WORDS}
_WHOLE_ESCAPE = re.compile(r"\\[^u]|\\u(?![dD][89abAB])....|\\u....\\u....")


@dataclass(eq=False)
class Member:
    key: str | None
    value: object
    inside: tuple[Member, ...] = ()  # a container's members, which keep their own verdicts
    verdicts: dict[int, bool] = field(default_factory=dict)  # whether it fits, by node

    @cached_property
    def identity(self) -> object:
        return identity(self.value)


class Next(enum.Enum):
    FIRST = enum.auto()  # a member, or the closing bracket
    MEMBER = enum.auto()
    COLON = enum.auto()
    VALUE = enum.auto()
    COMMA = enum.auto()  # or the closing bracket


class Frame(NamedTuple):
    is_object: bool
    members: tuple[Member, ...] = ()
    expects: Next = Next.FIRST
    key: str | None = None


class Prefix(NamedTuple):
    frames: tuple[Frame, ...] = ()
    string: str | None = None  # an open string, decoded
    escape: str = ""  # an unfinished escape at its end
    bare: str = ""  # an unfinished number or word
    spaced: bool = False  # the last character was white space
    document: Member | None = None

    def finished(self) -> Member | None:
        """The document, if the text may end here."""
        ended = self._end_bare() if self.bare and not self.frames else self
        return ended.document if ended else None

    def feed(self, character: str) -> Prefix | None:
        if self.string is not None:
            return self._feed_string(self.string, character)
        if self.document:
            return None
        if character.isalnum() or character in "+-.":
            return Prefix(self._expecting_value(), bare=self.bare + character)
        if self.bare:
            ended = self._end_bare()
            return ended.feed(character) if ended else None
        if character in " \t\n\r":
            return self._replace(spaced=True) if self.frames else None
        if character == '"':
            return Prefix(self._expecting_value(), string="")
        if character in "[{":
            return Prefix((*self._expecting_value(), Frame(character == "{"))) if len(self.frames) < MAX_DEPTH else None
        if not self.frames or character not in ",:]}":
            return None
        *outer, top = self.frames
        if character in ",:":
            return Prefix((*outer, top._replace(expects=Next.MEMBER if character == "," else Next.VALUE)))
        values = [member.value for member in top.members]
        if not top.is_object:
            return _with_value(tuple(outer), values, top.members)
        members = dict(zip((member.key for member in top.members), values, strict=True))
        return _with_value(tuple(outer), members, top.members) if len(members) == len(values) else None

    def _expecting_value(self) -> tuple[Frame, ...]:
        if self.frames and not self.frames[-1].is_object:
            return (*self.frames[:-1], self.frames[-1]._replace(expects=Next.VALUE))
        return self.frames

    def _feed_string(self, text: str, character: str) -> Prefix | None:
        if self.escape or character == "\\":
            escape = self.escape + character
            if not _WHOLE_ESCAPE.fullmatch(escape):
                return Prefix(self.frames, text, escape)
            decoded = unescape(escape)
            return None if decoded is None else Prefix(self.frames, text + decoded)
        if character != '"':
            return Prefix(self.frames, text + character)
        if self.frames and self.frames[-1].expects is not Next.VALUE:
            return Prefix((*self.frames[:-1], self.frames[-1]._replace(expects=Next.COLON, key=text)))
        return _with_value(self.frames, text)

    def _end_bare(self) -> Prefix | None:
        if self.bare in _WORDS:
            return _with_value(self.frames, _WORDS[self.bare])
        number = read_number(self.bare)
        return None if number is None else _with_value(self.frames, number)


def unescape(escape: str) -> str | None:
    try:
        character: str = json.loads(f'"{escape}"')
        character.encode()
    except ValueError:  # not an escape, or half of a surrogate pair
        return None
    return character


def _with_value(frames: tuple[Frame, ...], value: object, inside: tuple[Member, ...] = ()) -> Prefix:
    if not frames:
        return Prefix(document=Member(None, value, inside))
    top = frames[-1]
    return Prefix((*frames[:-1], Frame(top.is_object, (*top.members, Member(top.key, value, inside)), Next.COMMA)))
