"""A text, or a part of one, with what has been computed from it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from ferrule.constraints.words import words
from ferrule.core.types import Floats
from ferrule.extraction.record import Span
from ferrule.extraction.search import TextIndex

LONG = 6000  # characters, about 1,500 tokens of English; attention is still a small share of a prompt's cost there
_PASSAGE = 700
_OVERLAP_SHARE = 10
_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"\n", r"[.!?]\s|[。\uff01\uff1f]", r"\s", r"[^\w.,/-]")]


class Words(NamedTuple):
    spans: list[Span]
    vectors: Floats  # of each word, in its context


@dataclass(frozen=True, eq=False)
class Document:
    text: str
    start: int = 0  # in the whole text
    pictures: Sequence[bytes] = ()  # of its pages, as JPEG
    # By encoder, so that all components and all folds share them.
    embeddings: dict[str, Floats] = field(default_factory=dict, repr=False)
    words: dict[str, Words] = field(default_factory=dict, repr=False)

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_long(self) -> bool:
        return len(self.text) > LONG

    @cached_property
    def passages(self) -> list[Document]:
        return self.parts(_PASSAGE)

    @cached_property
    def passage_index(self) -> TextIndex:
        return TextIndex([passage.text for passage in self.passages])

    def parts(self, size: int) -> list[Document]:
        """Of at most `size` characters, and not blank. Each shares at least a tenth of that with the next."""
        parts = (Document(self.text[start:end], self.start + start) for start, end in _split(self.text, size))
        return [part for part in parts if part.text.strip()]


def word_spans(text: str) -> list[Span]:
    spans = pairwise(accumulate(map(len, words(text)), initial=0))
    return [(start, end) for start, end in spans if not text[start:end].isspace()]


def _split(text: str, size: int) -> Iterator[Span]:
    start, overlap = 0, size // _OVERLAP_SHARE
    while len(text) - start > size:
        cut = _last_break(text, start + size - overlap, start + size)
        yield start, cut
        start = _last_break(text, cut - overlap - overlap // 2, cut - overlap)
    yield start, len(text)


def _last_break(text: str, first: int, last: int) -> int:
    """After a paragraph if there is one, or else a line, a sentence or a word."""
    found = (max((each.end() for each in pattern.finditer(text, first, last)), default=0) for pattern in _BREAKS)
    return next(filter(None, found), last)
