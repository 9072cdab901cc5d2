"""How sure a component is of a record, of its fields and of the values in them, before any calibration."""

from __future__ import annotations

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ferrule.extraction.record import Path

SURE = 0.9  # a model that is this sure means it, as when one address is for both billing and shipping

_JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|[{}\[\]]|[^\s,:{}\[\]]+')


@dataclass(frozen=True)
class Certainty:
    whole: float
    written: Mapping[str, float]  # of each field
    left_out: float = 1.0  # of having written just these fields, which is all that is known of any other
    inner: Mapping[Path, float] = field(default_factory=dict)  # of the values inside fields

    def of_field(self, name: str) -> float:
        return self.written.get(name, self.left_out)

    def of_value(self, path: Path) -> float:
        return self.inner.get(path, self.of_field(path[0]) if path and isinstance(path[0], str) else self.whole)

    def overruled(self, names: Collection[str]) -> Certainty:
        """These fields were given other values, which are the less likely the surer the model was."""
        written = {**self.written, **{name: 1 - self.of_field(name) for name in names}}
        inner = {path: prob for path, prob in self.inner.items() if path[0] not in names}
        return replace(self, written=written, inner=inner)

    def without(self, names: Collection[str]) -> float:
        """Of the whole but for these fields."""
        dropped = math.prod(self.written.get(name, 1) for name in names)
        return min(1, self.whole / dropped) if dropped else 0


def certainty_of(answer: str, tokens: Sequence[tuple[int, float]]) -> Certainty:
    """Each token has its length in bytes, and its probability among those allowed. A thought may come first."""
    raw = answer.encode()
    ends = list(accumulate((length for length, _ in tokens), initial=len(raw) - sum(length for length, _ in tokens)))
    first = max(bisect_right(ends, 0) - 1, 0)
    starts, probs = ends[first:-1], [prob for _, prob in tokens[first:]]

    def product(start: int, end: int) -> float:
        return math.prod(probs[bisect_left(starts, start) : bisect_right(starts, end)])

    places = list(_places(raw))
    members = [(str(path[0]), key, value, end) for path, key, value, end in places if _is_field(path)]
    # The last token is where the model chose to write no more, and the first where it chose to write at all.
    ends_prob = math.prod(probs[:1] + probs[1:][-1:])
    left_out = math.prod(product(key, value - 2) for _, key, value, _ in members) * ends_prob
    return Certainty(
        math.prod(probs),
        {name: product(key, end) for name, key, _, end in members},
        left_out,
        {path: product(key - 1, end) for path, key, _, end in places if not _is_field(path)},
    )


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
