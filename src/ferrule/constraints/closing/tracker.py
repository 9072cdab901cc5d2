"""Follows an answer through its outline, and tells the shortest way from there to a valid end."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.constraints.outline import Chain, Choice, Document, Loop, Outline, Text, Token
from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.terms import NOTHING
from ferrule.constraints.schema.filler import Filler
from ferrule.constraints.schema.prefix import Prefix


@dataclass(frozen=True, eq=False, slots=True)
class _InDocument:
    filler: Filler
    prefix: Prefix


_Part = Outline | _InDocument
_Path = tuple[_Part, ...]  # one reading of the text so far, as what must still come


class Rest(NamedTuple):
    parts: tuple[str | int, ...] = ()  # text, and special tokens
    filled: tuple[str, ...] = ()
    prose: bool = False  # nothing is missing, and the answer is in free text

    @property
    def length(self) -> int:
        return sum(len(part) if isinstance(part, str) else 1 for part in self.parts)


class Tracker(NamedTuple):
    paths: tuple[_Path, ...]
    partial: bytes = b""  # the start of a character

    @classmethod
    def at_start(cls, outline: Outline) -> Tracker:
        return cls(_unfold([(outline,)]))

    @property
    def complete(self) -> bool:
        return not self.partial and () in self.paths

    @property
    def number(self) -> str:
        """The number that the answer is in the middle of, if any."""
        heads = (head for path in self.paths for head in path[:1] if isinstance(head, _InDocument))
        return next((head.prefix.bare for head in heads if head.prefix.bare.lstrip("-")[:1].isdigit()), "")

    def after_bytes(self, piece: bytes) -> Tracker:
        data, paths = self.partial + piece, self.paths
        try:
            text, used = codecs.utf_8_decode(data, "strict", False)
        except UnicodeDecodeError:
            return Tracker(())
        for character in text:
            paths = _unfold(filter(None, (_step(path, character) for path in paths if path)))
        return Tracker(paths, data[used:])

    def after_special(self, token: int) -> Tracker:
        return Tracker(_unfold(path[1:] for path in self.paths if path[:1] == (Token(token),) and not self.partial))

    def rest(self) -> Rest | None:
        """Call this between characters."""
        rests = [rest for path in self.paths if (rest := _rest_of(path)) is not None]
        return min(rests, key=lambda rest: (rest.length, not rest.prose, not rest.filled), default=None)


def _step(path: _Path, character: str) -> _Path | None:
    head = path[0]
    if isinstance(head, Text) and (term := head.term.step(ord(character))) is not NOTHING:
        return (Text(term, head.prose), *path[1:])
    if isinstance(head, _InDocument) and (prefix := head.prefix.feed(character)) is not None:
        return (_InDocument(head.filler, prefix), *path[1:])
    return None


def _unfold(paths: Iterable[_Path]) -> tuple[_Path, ...]:
    """Until each path is empty or starts with something that reads input."""
    seen: dict[_Path, None] = {}
    waiting = list(paths)[::-1]
    while waiting:
        if (path := waiting.pop()) not in seen:
            seen[path] = None
            waiting += reversed(list(_shortcuts(path[0], path[1:]))) if path else ()
    return tuple(path for path in seen if not path or isinstance(path[0], Text | Token | _InDocument))


def _shortcuts(head: _Part, rest: _Path) -> Iterator[_Path]:
    match head:
        case Text() if head.term.nullable:
            yield rest
        case _InDocument() if head.filler.accepts(head.prefix):
            yield rest
        case Document():
            yield (_InDocument(head.filler, Prefix()), *rest)
        case Chain():
            yield head.parts + rest
        case Choice():
            yield from ((part, *rest) for part in head.parts)
        case Loop():
            yield rest
            yield (head.part, head, *rest)


def _rest_of(path: _Path) -> Rest | None:
    parts: list[str | int] = []
    filled: list[str] = []
    for part in path:
        if (rest := _rest_of_part(part)) is None:
            return None
        parts += filter(lambda each: each != "", rest.parts)
        filled += rest.filled
    return Rest(tuple(parts), tuple(filled), not parts and bool(path) and isinstance(path[0], Text) and path[0].prose)


def _rest_of_part(part: _Part) -> Rest | None:
    match part:
        case Text():
            text = shortest(part.term)
            return None if text is None else Rest((text,))
        case Token():
            return Rest((part.id,))
        case Document() | _InDocument():
            fill = part.filler.close(part.prefix if isinstance(part, _InDocument) else Prefix())
            return fill and Rest((fill.text,), tuple(fill.pointers()))
        case Chain():
            return _rest_of(part.parts)
        case Choice():
            rests = [rest for each in part.parts if (rest := _rest_of_part(each)) is not None]
            return min(rests, key=lambda rest: rest.length, default=None)
    return Rest() if isinstance(part, Loop) else None
