"""Several terms read side by side, as a finite automaton. Lookbehinds use it to remember the text so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.ranges import Ranges
from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import ANY, EMPTY, NOTHING, Term, chain, either, one_of, repeat

State = tuple[Term, ...]  # what remains of each term

_MOST_STATES = 100


class Automaton:
    def __init__(self, start: State) -> None:
        self.states = [start]
        self._moves: dict[State, dict[State, Ranges]] = {}
        for state in self.states:
            if len(self.states) > _MOST_STATES:
                raise PatternError("has lookbehinds that are too long or too many")
            moves: defaultdict[State, Ranges] = defaultdict(tuple)
            cuts = {0, ranges.LAST + 1, *(cut for term in state for cut in term.cuts)}
            for low, end in pairwise(sorted(cuts)):
                if chars := ranges.union([(low, end - 1)]):
                    moves[tuple(term.step(chars[0][0]) for term in state)] += chars
            self._moves[state] = {target: ranges.union(chars) for target, chars in moves.items()}
            self.states += [target for target in moves if target not in self.states]

    def leading(self, start: State, goals: Collection[State]) -> Term:
        """The texts that lead from `start` to one of the goals."""
        if len(goals) == len(self.states):
            return ANY
        for index, term in enumerate(start):
            if all((state in goals) == state[index].nullable for state in self.states):
                return term
        return self._by_elimination(start, goals)

    def _by_elimination(self, start: State, goals: Collection[State]) -> Term:
        """Takes out one state at a time, and joins each way into it with each way out. None is the outside."""
        ways: dict[State | None, dict[State | None, Term]] = {None: {start: EMPTY}}
        for state, moves in self._moves.items():
            ways[state] = {target: one_of(chars) for target, chars in moves.items()}
            if state in goals:
                ways[state][None] = EMPTY
        for state in reversed(self.states):
            onward = ways.pop(state)
            staying = repeat(onward.pop(state, NOTHING))
            for others in ways.values():
                if (inward := others.pop(state, None)) is not None:
                    for target, outward in onward.items():
                        others[target] = either(others.get(target, NOTHING), chain(inward, staying, outward))
        return ways[None].get(None, NOTHING)
