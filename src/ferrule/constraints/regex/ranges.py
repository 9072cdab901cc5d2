"""Sets of characters, as sorted and disjoint inclusive ranges of code points. Surrogates are never members."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]

LAST = 0x10FFFF
ALL: Ranges = ((0, 0xD7FF), (0xE000, LAST))


def union(*sets: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(pair for each in sets for pair in each):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    clipped = ((max(low, start), min(high, end)) for low, high in merged for start, end in ALL)
    return tuple((low, high) for low, high in clipped if low <= high)


def complement(ranges: Ranges) -> Ranges:
    starts, ends = [0, *(high + 1 for _, high in ranges)], [*(low - 1 for low, _ in ranges), LAST]
    return union(pair for pair in zip(starts, ends, strict=True) if pair[0] <= pair[1])


def intersection(a: Ranges, b: Ranges) -> Ranges:
    return complement(union(complement(a), complement(b)))


def of(characters: Iterable[str]) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def contains(ranges: Ranges, code: int) -> bool:
    index = bisect_right(ranges, (code, LAST))
    return index > 0 and code <= ranges[index - 1][1]
