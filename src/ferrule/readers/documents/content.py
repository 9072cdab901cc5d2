"""A document's file, and what was read from it: its text, and where each word stands."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

Edges = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the page's width and height

WORD = np.dtype([("start", "i4"), ("end", "i4"), ("page", "i4"), ("line", "i4"), ("box", "f4", 4), ("certainty", "f4")])
BREAK = "\x02"  # a hyphen at which two lines were joined

_DIGITS = 4
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Unreadable(Exception):
    """Its message follows the file's name, as in "is an encrypted PDF"."""


@dataclass(frozen=True)
class DocumentFile:
    name: str
    source: Path | bytes = field(repr=False)

    @classmethod
    def at(cls, path: os.PathLike[str]) -> DocumentFile:
        return cls(os.fspath(path), Path(path).expanduser().absolute())


@dataclass(frozen=True, kw_only=True)
class Box:
    """A rectangle on a page as it is shown."""

    page: int  # from 1; the pages of attachments are counted on
    edges: Edges


@dataclass(frozen=True, eq=False)
class Content:
    text: str
    words: np.ndarray = field(default_factory=lambda: np.empty(0, WORD))  # of those parts that have pages, in order
    warnings: Sequence[str] = ()  # each names something that was not read
    pictures: Sequence[bytes] = ()  # of its first pages, as JPEG, if a model is to see them

    @property
    def is_recognised(self) -> bool:
        return bool((self.words["certainty"] < 1).any())

    def boxes(self, start: int, end: int) -> list[Box]:
        """One for each line that the span touches."""
        boxes = []
        for (page, _), line in groupby(self._within(start, end), lambda word: (word["page"], word["line"])):
            edges = np.array([word["box"] for word in line], float).round(_DIGITS)
            boxes.append(Box(page=int(page), edges=(*edges[:, :2].min(0).tolist(), *edges[:, 2:].max(0).tolist())))
        return boxes

    def certainty(self, start: int, end: int) -> float:
        """That every character of the span was recognised rightly."""
        words = self._within(start, end)
        return float(np.prod(words["certainty"] ** (words["end"].clip(max=end) - words["start"].clip(min=start))))

    def _within(self, start: int, end: int) -> np.ndarray:
        return self.words[self.words["end"].searchsorted(start, "right") : self.words["start"].searchsorted(end)]


def joined(parts: Sequence[Content]) -> Content:
    """With an empty line between them. Their words are moved, not copied."""
    at, filled = 0, [part for part in parts if part.text]
    for part in filled:
        part.words["start"] += at
        part.words["end"] += at
        at += len(part.text) + 2
    words = np.concatenate([np.empty(0, WORD), *(part.words for part in filled)])
    text = _rejoined("\n\n".join(part.text for part in filled), words)
    return Content(text, words)


def _rejoined(text: str, words: np.ndarray) -> str:
    """A word that was broken at a line's end loses its hyphen only if the document has it whole, and never with one."""
    if BREAK not in text:
        return text
    known, dropped = {found[0].lower() for found in re.finditer(rf"[\w{BREAK}-]+", text)}, list[int]()

    def rejoin(found: re.Match[str]) -> str:
        whole, hyphenated = found[0].replace(BREAK, ""), found[0].replace(BREAK, "-")
        if not whole.isalpha() or whole.lower() not in known or hyphenated.lower() in known:
            return hyphenated
        dropped.extend(at for at, letter in enumerate(found[0], found.start()) if letter == BREAK)
        return whole

    text = re.sub(rf"\b\w+(?:{BREAK}\w+)+", rejoin, text).replace(BREAK, "-")
    for edge in ("start", "end"):
        words[edge] -= np.searchsorted(dropped, words[edge])
    return text


def raised(text: str) -> str:
    """A footnote's mark or an exponent stands apart, so that it becomes no digit of a number. "1st" stays whole."""
    text = text.strip()
    return text if not text or (text.isalpha() and len(text) > 1) else f" {text.translate(_SUPERSCRIPTS)} "


def tidied(text: str) -> str:
    """Without the blanks that only laid it out."""
    lines = (re.sub(r" *\t *", "\t", re.sub(" {2,}", " ", line)).strip(" ").rstrip() for line in text.splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
