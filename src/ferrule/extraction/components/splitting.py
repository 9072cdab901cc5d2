"""Cuts a text that the model cannot take whole into parts that overlap."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ferrule.core.errors import FerruleError, TooLong
from ferrule.extraction.record import Span

# About 1,500 tokens of English. Attention is still a small share of a prompt's cost there.
LONGEST_PART = 6000
SHORTEST_PART = 200
_OVERLAP_SHARE = 10
_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"\n", r"[.!?]\s|[。\uff01\uff1f]", r"\s", r"[^\w.,/-]")]
# Servers have no code for this, only words. The last two are Ferrule's limits on characters.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long"
    r"|has a length of|x-quote, which takes",
    re.IGNORECASE,
)


def is_about_length(error: FerruleError) -> bool:
    return isinstance(error, TooLong)


def split(text: str, within: Span, size: int) -> Iterator[Span]:
    """Parts of at most `size` characters. Each shares at least a tenth of that with the next."""
    (start, end), overlap = within, size // _OVERLAP_SHARE
    while end - start > size:
        cut = _last_break(text, start + size - overlap, start + size)
        yield start, cut
        start = _last_break(text, cut - overlap - overlap // 2, cut - overlap)
    yield start, end


def _last_break(text: str, first: int, last: int) -> int:
    """After a paragraph if there is one, or else a line, a sentence or a word."""
    found = (max((each.end() for each in pattern.finditer(text, first, last)), default=0) for pattern in _BREAKS)
    return next(filter(None, found), last)
