"""How long a part of a pattern is, and how far its assertions look beyond the text that it matches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ferrule.constraints.regex.syntax import Chars, Group, LookaheadAssertion, Node, Repeat


class Reach(NamedTuple):
    least: int = 0
    most: float = 0
    left: float = 0
    right: float = 0


_BOUNDARY = Reach(left=1, right=1)
_ANCHORS = {"^": Reach(left=1), "$": Reach(right=2), "b": _BOUNDARY, "B": _BOUNDARY}  # `$` may precede a line break


def reach(node: Node) -> Reach:
    if isinstance(node, Chars):
        return Reach(1, 1)
    if isinstance(node, str):
        return _ANCHORS[node]
    if isinstance(node, Group):
        least, most, left, right = zip(*map(_in_sequence, node.options), strict=True)
        return Reach(min(least), max(most), max(left), max(right))
    if isinstance(node, Repeat):
        item, rounds = reach(node.item), math.inf if node.high is None else node.high
        return item._replace(least=item.least * node.low, most=item.most * rounds if item.most and rounds else 0)
    inner = reach(node.group)
    # Even an empty assertion counts as looking, so that it is never taken for plain text.
    if isinstance(node, LookaheadAssertion):
        return Reach(left=inner.left, right=max(1, inner.most + inner.right))
    return Reach(left=max(1, inner.most + inner.left), right=inner.right)


def looks_outside(node: Node) -> bool:
    own = reach(node)
    return bool(own.left or own.right)


def children(node: Node) -> list[Node]:
    if isinstance(node, Chars | str):
        return []
    if isinstance(node, Group):
        return [item for option in node.options for item in option]
    return [node.item if isinstance(node, Repeat) else node.group]


def descendants(node: Node) -> Iterator[Node]:
    """With the node itself."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += children(node)


def _in_sequence(items: tuple[Node, ...]) -> Reach:
    whole = Reach()
    for each in map(reach, items):
        left, right = max(whole.left, each.left - whole.least), max(whole.right - each.least, each.right)
        whole = Reach(whole.least + each.least, whole.most + each.most, left, right)
    return whole
