"""Turns arguments in a notation into compact JSON as they arrive, and JSON back into the notation.

One table of moves serves both directions, so the parser, the grammar's cursor and the closer read a text alike.
"""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ferrule.model.formats.notations import JSON_QUOTES, Notation, Quotes, Syntax, ValueTypes

_NUMBER_CHARACTERS = "0123456789+-.eE"
_NUMBER_START = re.compile(r"-?[0-9]*\.?[0-9]*([eE][+-]?[0-9]*)?")
INTEGER = r"-?(0|[1-9][0-9]*)"
_NUMBER = INTEGER + r"(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_JSON_CHARACTER = re.compile(r"\\u....|\\.|.", re.DOTALL)


class _Mode(enum.Enum):
    FIRST = enum.auto()  # a member, or the end of the container
    MEMBER = enum.auto()
    KEY = enum.auto()
    VALUE = enum.auto()
    STRING = enum.auto()
    NUMBER = enum.auto()
    VALUE_END = enum.auto()
    COMMA = enum.auto()  # or the end of the container
    DONE = enum.auto()


class _Place(NamedTuple):
    mode: _Mode = _Mode.FIRST
    brackets: str = "{"  # those that are open
    quotes: Quotes = JSON_QUOTES  # of the open key or string
    key: str = ""  # the latest

    def to(self, mode: _Mode) -> _Place:
        return self._replace(mode=mode)


# For each mark, its JSON and where it leads. The empty mark is taken where no other fits.
_Moves = dict[str, tuple[str, _Place]]


class Transcriber(NamedTuple):
    """A place in the arguments, whose opening brace counts as written."""

    notation: Notation
    types: ValueTypes
    place: _Place = _Place()
    held: str = ""  # may be the start of a mark

    @property
    def is_done(self) -> bool:
        return self.place.mode is _Mode.DONE

    @property
    def in_number(self) -> bool:
        return self.place.mode is _Mode.NUMBER

    def read(self, text: str) -> tuple[str, Transcriber] | None:
        """The JSON that is now certain. None if the text does not belong here."""
        written, current = "", self
        for character in text:
            if (step := current._read_character(character)) is None:
                return None
            written, current = written + step[0], step[1]
        return written, current

    def settlements(self) -> Iterator[tuple[str, str, Transcriber]]:
        """Each way to be rid of the held text: what must be added to it, its JSON, and the place after that."""
        if not self.held:
            yield "", "", self
            return
        moves = self._moves(self.held)
        as_marks = [
            (mark[len(self.held) :], written, self._at(place))
            for mark, (written, place) in moves.items()
            if mark.startswith(self.held)
        ]
        step = self._without_mark(self.held, moves)
        as_text = [(added, step[0] + written, then) for added, written, then in step[1].settlements()] if step else []
        yield from as_text + as_marks if self.held.isspace() else as_marks + as_text
        if self.place.mode is _Mode.VALUE and _NUMBER_START.fullmatch(self.held):
            yield "", self.held, self._at(self.place.to(_Mode.NUMBER))

    def write(self, rest: str) -> str:
        """The text that reads as this rest of a compact JSON object. Nothing may be held."""
        text, at, current = "", 0, self
        while at < len(rest):
            place, moves = current.place, current._moves(rest[at : at + 400])
            if place.mode is _Mode.MEMBER:
                start = current._syntax.key_quotes(json.JSONDecoder().raw_decode(rest, at)[0])[0].start
                moves = {start: moves[start]}
            mark = next(
                (mark for mark, (written, _) in moves.items() if written and rest.startswith(written, at)), None
            )
            if mark is None and (character := _JSON_CHARACTER.match(rest, at)):
                literal = json.loads(f'"{character[0]}"') if character[0][0] == "\\" else character[0]
                if step := current._literal(literal):
                    text, at, current = text + literal, character.end(), step[1]
                    continue
            if mark is None:
                mark = next(mark for mark, (written, _) in moves.items() if not written)
            text, at, current = text + mark, at + len(moves[mark][0]), current._at(moves[mark][1])
        return text

    def _at(self, place: _Place, held: str = "") -> Transcriber:
        return Transcriber(self.notation, self.types, place, held)

    @property
    def _syntax(self) -> Syntax:
        return self.notation.top if len(self.place.brackets) == 1 else self.notation.nested

    def _read_character(self, character: str) -> tuple[str, Transcriber] | None:
        text = self.held + character
        if self.place.mode is _Mode.STRING and text[0] not in (self.place.quotes.end[0], "\\"):
            return self._literal(text)
        moves = self._moves(text)
        if text in moves:
            return moves[text][0], self._at(moves[text][1])
        if any(mark.startswith(text) for mark in moves):
            return "", self._at(self.place, text)
        return self._without_mark(text, moves)

    def _without_mark(self, text: str, moves: _Moves) -> tuple[str, Transcriber] | None:
        if step := self._literal(text[0]):
            text = text[1:]
        elif "" in moves:
            step = moves[""][0], self._at(moves[""][1])
        else:
            return None
        more = step[1].read(text)
        return more and (step[0] + more[0], more[1])

    def _literal(self, character: str) -> tuple[str, Transcriber] | None:
        place = self.place
        if place.mode is _Mode.KEY:
            place = place._replace(key=place.key + character)
        elif not (place.mode is _Mode.STRING or (self.in_number and character in _NUMBER_CHARACTERS)):
            return None
        return json.dumps(character, ensure_ascii=False)[1:-1], self._at(place)

    def _moves(self, upcoming: str) -> _Moves:
        place, syntax = self.place, self._syntax
        member = place.to(_Mode.MEMBER if place.brackets.endswith("{") else _Mode.VALUE)
        match place.mode:
            case _Mode.FIRST:
                return self._container_end() | {"": ("", member)}
            case _Mode.COMMA:
                return self._container_end() | {syntax.comma: (",", member)}
            case _Mode.MEMBER:
                return {each.start: ('"', _Place(_Mode.KEY, place.brackets, each)) for each in syntax.keys}
            case _Mode.KEY:
                return {place.quotes.end: ('":', place.to(_Mode.VALUE))} | self._escapes()
            case _Mode.STRING:
                after = self._after_value(place) if place.quotes.start else place.to(_Mode.COMMA)
                return {place.quotes.end: ('"', after)} | self._escapes()
            case _Mode.VALUE if syntax.value_end and "string" in (types := self.types.of(place.key)):
                return self._unquoted_values(types, upcoming)
            case _Mode.VALUE:
                words = {spelling: (word, self._after_value(place)) for spelling, word in syntax.words}
                return self._openings(syntax.strings, "[{") | words | {"": ("", place.to(_Mode.NUMBER))}
            case _Mode.NUMBER:
                return {"": ("", self._after_value(place))}
            case _Mode.VALUE_END:
                return {syntax.value_end: ("", place.to(_Mode.COMMA))}
        return {}

    def _after_value(self, place: _Place) -> _Place:
        if not place.brackets:
            return place.to(_Mode.DONE)
        return place.to(_Mode.VALUE_END if len(place.brackets) == 1 and self.notation.top.value_end else _Mode.COMMA)

    def _container_end(self) -> _Moves:
        outside = self._after_value(self.place._replace(brackets=self.place.brackets[:-1]))
        return {self._syntax.object_end: ("}", outside)} if self.place.brackets[-1] == "{" else {"]": ("]", outside)}

    def _escapes(self) -> _Moves:
        if not self.place.quotes.escapes:
            return {}
        quote = self.place.quotes.start
        moves = {f"\\{letter}": (f"\\{letter}", self.place) for letter in "\\/bfnrtu"}
        return moves | {f"\\{quote}": (json.dumps(quote)[1:-1], self.place)}

    def _openings(self, strings: tuple[Quotes, ...], brackets: str) -> _Moves:
        outer = self.place.brackets
        moves = {each.start: ('"', _Place(_Mode.STRING, outer, each)) for each in strings}
        return moves | {bracket: (bracket, _Place(_Mode.FIRST, outer + bracket)) for bracket in brackets}

    def _unquoted_values(self, types: frozenset[str], upcoming: str) -> _Moves:
        """A value is a string unless it spells another type that is allowed. Such a string goes in JSON's quotes."""
        end, after = self._syntax.value_end, self.place.to(_Mode.COMMA)
        words = {spelling: word for spelling, word in self._syntax.words if word in types}
        if types & {"number", "integer"} and (begun := _NUMBER_START.match(upcoming)) and begun[0]:
            syntax = _NUMBER if "number" in types else INTEGER
            words |= {each: each for each in (begun[0], begun[0] + "0") if re.fullmatch(syntax, each)}
        moves = {each + end: (word, after) for each, word in words.items() if f'"{each}"' not in types}
        if types & {"number", "integer", "array", "object"}:
            moves |= self._openings((JSON_QUOTES,), "[" * ("array" in types) + "{" * ("object" in types))
        else:
            moves |= {f'"{each}"{end}': (f'"{each}"', after) for each in words if each + end in moves}
        return moves | self._openings((Quotes("", end),), "")
