"""Turns the rest of an answer into tokens that the grammar has agreed to."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ferrule.constraints.closing.tracker import Tracker
from ferrule.model.pieces import Pieces


class Plan(NamedTuple):
    tokens: list[int]
    filled: tuple[str, ...]
    prose: bool


def advance(tracker: Tracker, tokens: list[int], pieces: Pieces) -> Tracker:
    for token in tokens:
        is_special = token in pieces.special_ids
        tracker = tracker.after_special(token) if is_special else tracker.after_bytes(pieces.pieces[token])
    return tracker


def make_plan(tracker: Tracker, pieces: Pieces, allows: Callable[[list[int]], bool]) -> Plan | None:
    """`allows` says whether the grammar takes these tokens next."""
    tokens: list[int] = []
    while tracker.partial:
        endings = (pieces.spell(bytes([byte])) for byte in range(0x80, 0xC0))
        if not (ending := next((each for each in endings if each and allows(tokens + each)), None)):
            return None
        tokens += ending
        tracker = advance(tracker, ending, pieces)
    rest = tracker.rest()
    if rest is None:
        return None
    for kind, group in itertools.groupby(rest.parts, type):
        parts = list(group)
        tokens += pieces.spell("".join(map(str, parts)).encode()) if kind is str else map(int, parts)
    return Plan(tokens, rest.filled, rest.prose) if allows([*tokens, pieces.eos_ids[0]]) else None
