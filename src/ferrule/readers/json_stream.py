"""The items of JSON arrays, one at a time, from a file of any size.

The json module parses each item. Event parsers such as ijson give no line, reject the NaN that pandas writes, and
bound neither an item's size nor its depth.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from ferrule.core.errors import StartupError
from ferrule.readers.source import LONGEST_ROW, Source

DECODER = json.JSONDecoder(parse_constant=lambda name: None)  # NaN stands for what is missing
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")
_DEEPEST_LIST = 8


class ValueTooLong(StartupError):
    pass


@dataclass(frozen=True)
class Item:
    line: int
    value: object
    fault: str | None = None


def top_level_items(source: Source) -> Iterator[Item]:
    """Each array's items, and each other value itself."""
    with source.text() as file:
        scanner = _Scanner(source, file)
        while mark := scanner.peek():
            yield from scanner.items() if mark == "[" else [scanner.value()]


def nested_items(source: Source) -> Iterator[tuple[str, Item]]:
    """The items of every array that objects lead to, each with that array's dotted path."""
    with source.text() as file:
        scanner = _Scanner(source, file)
        while scanner.peek():
            yield from scanner.nested_items(())


class _Scanner:
    def __init__(self, source: Source, file: TextIO) -> None:
        self._source, self._file = source, file
        self._text, self._at, self._line, self._has_all = "", 0, 1, False

    def peek(self) -> str:
        """The next character that is no space. The longest value that is allowed then lies whole in memory."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._has_all or len(self._text) - self._at > LONGEST_ROW:
                return self._text[self._at : self._at + 1]
            more = self._file.read(LONGEST_ROW)
            self._text, self._at, self._has_all = self._text[self._at :] + more, 0, not more

    def value(self) -> Item:
        self.peek()
        line, start = self._line, self._at
        try:
            value, end = DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or error.pos - start > LONGEST_ROW // 2
            if is_cut and not self._has_all:
                raise self._too_long() from None
            self._advance(error.pos)
            raise self._broken(error.msg.removesuffix(" at").lower()) from None
        except (ValueError, RecursionError):
            raise self._broken("a number is too long, or the nesting too deep") from None
        if end - start > LONGEST_ROW:
            raise self._too_long()
        fault = self._source.undecoded(self._text[start:end], line)
        self._advance(end)
        return Item(line, value, fault)

    def items(self) -> Iterator[Item]:
        for _ in self._members("]"):
            yield self.value()

    def nested_items(self, keys: tuple[str, ...]) -> Iterator[tuple[str, Item]]:
        if (mark := self.peek()) == "[":
            yield from ((".".join(keys), item) for item in self.items())
        elif mark == "{" and len(keys) < _DEEPEST_LIST:
            for _ in self._members("}"):
                if not isinstance(key := self.value().value, str):
                    raise self._broken("expecting a key")
                self._take(":")
                yield from self.nested_items((*keys, key))
        else:
            self.value()

    def _members(self, closer: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self._take("[{")
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._take(",")
        self._take(closer)

    def _take(self, marks: str) -> None:
        if not (mark := self.peek()) or mark not in marks:
            raise self._broken(f"expecting {marks!r}" if mark else "the file ends too soon")
        self._at += 1

    def _advance(self, to: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, to), to

    def _broken(self, why: str) -> StartupError:
        return StartupError(f"Line {self._line} of {self._source.name} is not JSON ({why}).")

    def _too_long(self) -> StartupError:
        return ValueTooLong(
            f"The value at line {self._line} of {self._source.name} is longer than {LONGEST_ROW} characters; "
            "shorten it, or give --records with the key of the list that holds the rows."
        )
