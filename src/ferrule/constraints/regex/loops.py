"""Rewrites a loop that tests each character up to the end, as `((?!ab).)*$` does, so that no assertion is repeated."""

from __future__ import annotations

from dataclasses import replace

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.reach import looks_outside, reach
from ferrule.constraints.regex.syntax import Chars, Group, LookaheadAssertion, Node, Repeat

_CHARACTER = Chars(ranges.ALL, ranges.ALL)


def without_testing_loops(group: Group) -> Group:
    return Group(tuple(map(_sequence, group.options)))


def _sequence(items: tuple[Node, ...]) -> tuple[Node, ...]:
    rewritten: list[Node] = []
    for item, following in zip(items, [*items[1:], None], strict=False):
        if following == "$" and isinstance(item, Repeat) and _tests_one_character(item.item):
            failure = (Repeat(_CHARACTER, 0, None), _not_at("$"), _not_at(item.item))
            rewritten += [_not_at(*failure), replace(item, item=_CHARACTER)]
        else:
            rewritten.append(without_testing_loops(item) if isinstance(item, Group) else item)
    return tuple(rewritten)


def _tests_one_character(node: Node) -> bool:
    return reach(node).least == reach(node).most == 1 and looks_outside(node)


def _not_at(*items: Node) -> LookaheadAssertion:
    return LookaheadAssertion(Group((items,)), positive=False)
