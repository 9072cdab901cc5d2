"""Puts a page's phrases in reading order, by where they stand: tables row by row, and prose column by column.

All lengths here are in heights of the text.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import regex

from ferrule.readers.documents.content import BREAK, WORD, Content, Edges

TOUCHING = 0.1
PHRASE_GAP = 0.7  # wider than the space between two words
_CELL_GAP = 1.5  # wider than such a space in justified text
_PARAGRAPH_GAP = 0.7
_PROSE_WIDTH, _PROSE_WORDS = 16, 6  # of a line that may have been wrapped
_COLUMN_WIDTH, _COLUMN_ROWS, _COLUMN_SHARE = 8, 4, 0.6
_DEGREES_OF_A_DIRECTION = 15
RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u3000-\u303f\uff00-\uffef]")


class Word(NamedTuple):
    start: int  # in its phrase
    end: int
    box: Edges
    certainty: float = 1  # of each character


@dataclass(frozen=True, slots=True)
class Phrase:
    """Words that stand close together on one line. Its edges are those on the page once that is turned by `angle`."""

    text: str
    words: Sequence[Word]
    angle: float  # of its writing, in radians and clockwise
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


Row = list[Phrase]


def upright(points: np.ndarray, angle: float | np.ndarray) -> np.ndarray:
    """Where the points would be if the page were turned until writing at that angle is level."""
    across, down = points[..., 0], points[..., 1]
    return np.stack([across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)], -1)


def arranged(phrases: Sequence[Phrase], page: int) -> Content:
    """Writing in another direction than most, as in a margin, comes last."""
    directions = defaultdict[int, list[Phrase]](list)
    for phrase in phrases:
        directions[round(math.degrees(phrase.angle) / _DEGREES_OF_A_DIRECTION) % 24].append(phrase)
    groups = sorted(directions.values(), key=lambda own: -sum(len(each.text) for each in own))
    pieces, words, size = list[str](), [], 0
    lines = (line for group in groups for block in _blocks(_rows(group)) for line in _lines(block))
    for number, line in enumerate(lines):
        for phrase, text in line:
            words += [
                (size + start, size + min(end, len(text)), page, number, *rest) for start, end, *rest in phrase.words
            ]
            pieces.append(text)
            size += len(text)
    return Content("".join(pieces).rstrip(), np.array(words, WORD))


def _rows(phrases: Sequence[Phrase]) -> list[Row]:
    rows = list[Row]()
    for phrase in sorted(phrases, key=lambda each: each.middle):
        if rows and phrase.middle - rows[-1][-1].middle <= min(phrase.height, rows[-1][-1].height) / 2:
            last = rows[-1]
            if all(min(each.right, phrase.right) - max(each.left, phrase.left) < phrase.height for each in last):
                last.append(phrase)
                continue
        rows.append([phrase])
    return [sorted(row, key=lambda each: each.left) for row in rows]


def _blocks(rows: list[Row]) -> Iterator[list[Row]]:
    """Parts them where prose stands in columns."""
    starts = Counter(round(each.left) for row in rows for each in row if _is_wide(each))
    for gutter in sorted(start for start, _ in starts.most_common(8)):
        done = 0
        for is_open, own in groupby(rows, partial(_is_open_at, gutter)):
            run = list(own)
            left = _rows([each for row in run for each in row if each.left < gutter - each.height]) if is_open else []
            right = _rows([each for row in run for each in row if each.left >= gutter - each.height]) if is_open else []
            if _is_prose(left) and _is_prose(right):
                columns = [right, left] if _reads_leftwards([each for row in run for each in row]) else [left, right]
                for part in (rows[:done], *columns, rows[done + len(run) :]):
                    yield from _blocks(part)
                return
            done += len(run)
    if rows:
        yield rows


def _is_open_at(place: float, row: Row) -> bool:
    return not any(each.left + each.height < place < each.right - each.height / 2 for each in row)


def _is_wide(phrase: Phrase) -> bool:
    return phrase.right - phrase.left >= _COLUMN_WIDTH * phrase.height


def _is_prose(rows: list[Row]) -> bool:
    """Its lines are long, and many begin within a sentence; a table's cells begin with capitals or digits."""
    phrases = [each for row in rows for each in row]
    wide = [each for each in phrases if _is_wide(each)]
    within = sum(each.text[0].isalpha() and not each.text[0].isupper() and "@" not in each.text for each in wide)
    return len(wide) >= max(_COLUMN_ROWS, _COLUMN_SHARE * len(phrases)) and 3 * within >= len(wide)


def _reads_leftwards(phrases: Sequence[Phrase]) -> bool:
    text = "".join(each.text for each in phrases)
    return not text.isascii() and 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))


def _lines(rows: list[Row]) -> Iterator[list[tuple[Phrase, str]]]:
    """Each phrase with its text and what follows that."""
    widest = max(row[-1].right - row[0].left for row in rows)
    margin, is_prose = max(row[-1].right for row in rows), _is_prose(rows)
    rows = [row[::-1] if _reads_leftwards(row) else row for row in rows]
    for row, below in zip(rows, [*rows[1:], None], strict=True):
        cells = [(phrase, phrase.text + _between(phrase, other)) for phrase, other in pairwise(row)]
        room = widest - (row[0].right - row[-1].left) if _reads_leftwards(row) else margin - row[-1].right
        yield [*cells, (row[-1], _ended(row, below, room, is_prose))]


def _between(phrase: Phrase, other: Phrase) -> str:
    gap = max(other.left - phrase.right, phrase.left - other.right) / min(phrase.height, other.height)
    if abs(gap) < TOUCHING and phrase.text[-1].isdigit() and regex.fullmatch(r"\p{Ll}{2}", other.text):
        return ""  # the ending of "13th", drawn by itself
    return "\t" if gap > _CELL_GAP or (phrase.text[-1].isdigit() and other.text[0].isdigit()) else " "


def _ended(row: Row, below: Row | None, room: float, is_prose: bool) -> str:
    """The row's last text. A line that was only wrapped goes on in the next, so that a name in it stays whole."""
    last, text = row[-1], row[-1].text
    if not below or below[0].top - last.bottom > _PARAGRAPH_GAP * last.height:
        return text + ("\n" if below and len(row) + len(below) > 2 else "\n\n")
    first = below[0]
    if any(_between(*pair) == "\t" for pair in (*pairwise(row[1:]), *pairwise(below))):  # but for a clause's number
        return text + "\n"
    if regex.search(r"\w\xad$|\p{L}[-\u2010]$", text) and first.text[0].isalnum():
        return text[:-1] + ("" if text.endswith("\xad") else BREAK)
    is_unspaced = bool(_UNSPACED.match(text[-1]) and _UNSPACED.match(first.text[0]))
    next_word = (first.right - first.left) * (2 if is_unspaced else len(first.text.split()[0]) + 2) / len(first.text)
    is_long = last.right - last.left >= _PROSE_WIDTH * last.height and (is_unspaced or text.count(" ") >= _PROSE_WORDS)
    is_long |= is_prose and _is_wide(last)
    if not is_long or room > next_word + last.height or (text[-1].isdigit() and first.text[0].isdigit()):
        return text + "\n"
    return text + ("" if is_unspaced else " ")
