"""A text as a tuned encoder reads it, in training and in use. Stored encoders depend on every rule here."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import regex

from ferrule.extraction.document import word_spans
from ferrule.extraction.record import Span
from ferrule.model.vocabulary import Vocabulary

_BETWEEN_MARKS = regex.compile(r"(?<=[\p{P}\p{S}])(?=[\p{P}\p{S}])")  # a quote may end inside a token such as ".,"
_OVERLAP_SHARE = 6


@dataclass(frozen=True)
class Window:
    ids: list[int]  # with the special tokens
    rows: slice  # those of them that it speaks for, which leaves out half of each overlap
    tokens: slice  # the same, among the text's
    seen: slice  # all of the text's tokens that it holds

    def row_of(self, token: np.ndarray) -> np.ndarray:
        return np.asarray(token - self.tokens.start + self.rows.start)


@dataclass(frozen=True)
class Tokenized:
    windows: list[Window]
    spans: list[Span]  # of its words; those that share a token count as one
    first_tokens: np.ndarray  # of each word


def tokenize(text: str, vocabulary: Vocabulary, size: int) -> Tokenized:
    """`size` is the most tokens in a window."""
    readable = text.encode(errors="replace").decode()
    if "\n" in text and vocabulary.encode("a\nb") == vocabulary.encode("a b"):
        readable = readable.replace("\n", "|")  # lines tell items apart
    pieces = _BETWEEN_MARKS.split(readable)
    encoding, origins = vocabulary.encode_pieces(pieces), [0, *accumulate(map(len, pieces))]
    ids, owners = encoding.ids, encoding.word_ids
    own = [row for row, owner in enumerate(owners) if owner is not None]
    if not own:
        return Tokenized([], [], np.zeros(0, int))
    first, end = own[0], own[-1] + 1
    offsets = np.array(encoding.offsets[first:end]) + np.array(origins)[np.array(owners[first:end]), None]
    return Tokenized(_windows(ids[:first], ids[first:end], ids[end:], size), *_words(text, offsets))


def _words(text: str, offsets: np.ndarray) -> tuple[list[Span], np.ndarray]:
    bounds = np.array(word_spans(text)).reshape(-1, 2)
    firsts = np.searchsorted(offsets[:, 1], bounds[:, 0], "right")
    lasts = np.searchsorted(offsets[:, 0], bounds[:, 1]) - 1
    has_token = firsts <= lasts
    bounds, firsts, lasts = bounds[has_token], firsts[has_token], lasts[has_token]
    begins = np.flatnonzero(firsts > np.concatenate([[-1], lasts])[:-1])
    ends = np.append(begins, len(bounds))[1:] - 1
    return list(zip(bounds[begins, 0].tolist(), bounds[ends, 1].tolist(), strict=True)), firsts[begins]


def _windows(before: list[int], ids: list[int], after: list[int], size: int) -> list[Window]:
    room, margin = size - len(before) - len(after), size // _OVERLAP_SHARE // 2
    starts = range(0, max(1, len(ids) - 2 * margin), room - 2 * margin)
    windows = []
    for start in starts:
        stop = min(start + room, len(ids))
        first, end = start + margin if start else 0, stop if start == starts[-1] else stop - margin
        rows = slice(len(before) + first - start, len(before) + end - start)
        windows.append(Window([*before, *ids[start:stop], *after], rows, slice(first, end), slice(start, stop)))
    return windows
