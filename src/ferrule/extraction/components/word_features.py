"""What the tagger knows of each word. Stored taggers depend on every number here."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

import numpy as np

from ferrule.core.types import Floats
from ferrule.extraction.document import Document, Words

# How much a word's features hold of the text's mean, taken away; of its shape; and of each neighbour.
_CENTRING, _SHAPE, _NEIGHBOUR = 0.7, 0.35, 0.5
_SHAPES = 29
_WORDS_BEFORE, _BEFORE, _LAYOUT = 6, 0.5, 0.35
_DEPTHS = np.log1p([0, 100, 400, 1600, 6400, 25600])  # in characters
BLOCK = 2000


def word_features(document: Document, words: Words, has_layout: bool) -> Iterator[Floats]:
    """In blocks of words."""
    own = np.hstack([_unit(words.vectors - _CENTRING * words.vectors.mean(0)), _shapes(document.text, words)])
    edge = np.eye(1, own.shape[1], dtype=np.float32)
    neighbours = _NEIGHBOUR * np.vstack([edge, own, edge])
    columns = [own, neighbours[:-2], neighbours[2:]]
    if has_layout:
        columns += [_BEFORE * _unit(_sums_before(own)), _LAYOUT * _layout(document.text, words, document.start)]
    for start in range(0, len(own), BLOCK):
        yield _unit(np.hstack([each[start : start + BLOCK] for each in columns]))


def _shapes(text: str, words: Words) -> Floats:
    """They tell what an encoder that reads only lower case cannot."""
    shapes = np.zeros((len(words.spans), _SHAPES + 3), np.float32)
    for row, (start, end) in zip(shapes, words.spans, strict=True):
        kinds = "".join(
            "A" if each.isupper() else "a" if each.islower() else "9" if each.isdigit() else each
            for each in text[start:end]
        )
        row[zlib.crc32(re.sub(r"(.)\1\1+", r"\1\1", kinds).encode()) % _SHAPES] = _SHAPE
        row[_SHAPES + {"A": 0, "9": 1}.get(kinds[0], 2)] = _SHAPE
    return shapes


def _sums_before(rows: Floats) -> Floats:
    """In a form, what a value means stands a few words before it."""
    sums = np.zeros_like(rows)
    for distance in range(1, _WORDS_BEFORE + 1):
        sums[distance:] += rows[:-distance]
    return sums


def _layout(text: str, words: Words, offset: int) -> Floats:
    """Whether a word opens or ends a line, which the encoder does not see, and how far into the document it is."""
    starts, ends = np.array(words.spans).T
    breaks = [True, *("\n" in text[end:start] for end, start in zip(ends, starts[1:], strict=False)), True]
    depths = [np.interp(np.log1p(starts + offset), _DEPTHS, corner) for corner in np.eye(len(_DEPTHS))]
    return np.column_stack([breaks[:-1], breaks[1:], *depths]).astype(np.float32)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9), np.float32)
