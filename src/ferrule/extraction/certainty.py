"""How sure the model was of each value in its answer, from the probabilities of the tokens."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ferrule.extraction.record import Path

_JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[{}\[\]]|[^\s,:{}\[\]]+')


def scores_of(answer: str, tokens: Sequence[tuple[int, float]] | None) -> tuple[dict[Path, float], float]:
    """By path, and of having written just these fields, which is all that is known of any other.

    Each token has its length in bytes, and its probability among those allowed. A thought may come first.
    """
    if not tokens:
        return {(): math.nan}, math.nan
    raw = answer.encode()
    ends = list(accumulate((length for length, _ in tokens), initial=len(raw) - sum(length for length, _ in tokens)))
    first = max(bisect_right(ends, 0) - 1, 0)
    starts, probs = ends[first:-1], [prob for _, prob in tokens[first:]]

    def product(start: int, end: int) -> float:
        return math.prod(probs[bisect_left(starts, start) : bisect_right(starts, end)])

    places = list(_places(raw))
    scores = {path: product(key if _is_field(path) else key - 1, end) for path, key, _, end in places}
    keys = math.prod(product(key, value - 2) for path, key, value, _ in places if _is_field(path))
    # The last token is where the model chose to write no more, and the first where it chose to write at all.
    return scores | {(): math.prod(probs)}, keys * math.prod(probs[:1] + probs[1:][-1:])


def _is_field(path: Path) -> bool:
    return len(path) == 1 and isinstance(path[0], str)


def _places(document: bytes) -> Iterator[tuple[Path, int, int, int]]:
    """For each member and item of valid JSON: where its key begins, where its value begins, and where that ends."""
    path: list[str | int] = []  # with -1 or "" in a container that has no member yet
    begun: list[tuple[int, int]] = []
    key_start: int | None = None
    for token in _JSON_TOKEN.finditer(document):
        if token[0] in (b"}", b"]"):
            path.pop()
        elif path and isinstance(path[-1], str) and key_start is None:
            path[-1], key_start = json.loads(token[0]), token.start()
            continue
        else:
            if path and isinstance(path[-1], int):
                path[-1] += 1
            begun.append((token.start() if key_start is None else key_start, token.start()))
            key_start = None
            if token[0] in (b"{", b"["):
                path.append("" if token[0] == b"{" else -1)
                continue
        if path:
            yield tuple(path), *begun.pop(), token.end()
