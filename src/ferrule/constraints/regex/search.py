"""Finds a short text that a term matches."""

from __future__ import annotations

import heapq
import itertools
import string
from functools import lru_cache

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.terms import ANY, NOTHING, Term

# Plain characters first: they are cheap in tokens, and need no escape.
_PREFERRED = string.ascii_lowercase + string.digits + string.ascii_uppercase + "-_.:/@ !#$%&'()*+,;<=>?[]^`{|}~\"\\\n\t"
_DETOURS = 3000  # states tried beyond the text's own length


@lru_cache(4096)
def shortest(term: Term, least: int = 0, most: int | None = None) -> str | None:
    """Of `least` to `most` characters. None means that there is none, or that none was found in time."""
    if most is not None and max(least, term.least) > most:
        return None
    if term is ANY:
        return _PREFERRED[0] * least
    order = itertools.count()
    frontier: list[tuple[int, int, int, Term, str]] = [(0, 0, next(order), term, "")]
    seen = set()
    for _ in range(_DETOURS + 4 * min(max(least, term.least), 20_000)):
        if not frontier:
            break
        *_, state, text = heapq.heappop(frontier)
        if state.nullable and len(text) >= least:
            return text
        length = len(text) + 1
        for character in _representatives(state):
            rest = state.step(ord(character))
            estimate = max(least, length + rest.least)
            if rest is NOTHING or (most is not None and estimate > most) or (rest, min(length, least)) in seen:
                continue
            seen.add((rest, min(length, least)))
            heapq.heappush(frontier, (estimate, -length, next(order), rest, text + character))
    return None


def _representatives(term: Term) -> tuple[str, ...]:
    return _one_between_cuts(tuple(term.cuts))


@lru_cache(1024)
def _one_between_cuts(cuts: tuple[int, ...]) -> tuple[str, ...]:
    ranked = []
    for low, end in itertools.pairwise(sorted({0, 0xD800, 0xE000, ranges.LAST + 1, *cuts})):
        plain = (
            next((rank for rank, each in enumerate(_PREFERRED) if low <= ord(each) < end), None) if low < 128 else None
        )
        if plain is not None:
            ranked.append((plain, _PREFERRED[plain]))
        elif ranges.contains(ranges.ALL, low):
            code = 0xC0 if low <= 0xC0 < end else low
            ranked.append((len(_PREFERRED) + (not chr(code).isprintable()), chr(code)))
    return tuple(character for _, character in sorted(ranked))
