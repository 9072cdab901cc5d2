"""Finds a short span of a text that a term matches."""

from __future__ import annotations

from functools import lru_cache

from ferrule.constraints.regex.terms import NOTHING, Term


@lru_cache(256)
def shortest_span(text: str, edges: bytes, begun: str, rest: Term, least: int, most: int | None) -> str | None:
    """What may follow `begun` somewhere in the text, and matches `rest` with `least` to `most` characters.

    `edges` says for each position whether a span may begin or end there.
    """
    best: str | None = None
    lower_bound = max(least, rest.least)
    # Of the spans that are in one state and equally far from `least`, only the one that began last can be shortest.
    starts: dict[tuple[Term, int], int] = {}
    upcoming = text.find(begun)
    position = upcoming + len(begun)
    while position <= len(text) and (starts or upcoming >= 0):
        if upcoming >= 0 and upcoming + len(begun) == position:
            if edges[upcoming]:
                starts[rest, 0] = position
            upcoming = text.find(begun, upcoming + 1)
        before, starts = starts, {}
        for (state, counted), start in before.items():
            if most is not None and position - start > most:
                continue
            if state.nullable and counted == least and edges[position]:
                best, most = text[start:position], position - start - 1
                if len(best) <= lower_bound:
                    return best
            elif position < len(text):
                key = state.step(ord(text[position])), min(least, counted + 1)
                if key[0] is not NOTHING:
                    starts[key] = max(start, starts.get(key, 0))
        position = position + 1 if starts or upcoming < 0 else upcoming + len(begun)
    return best
