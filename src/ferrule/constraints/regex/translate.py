"""From a pattern to a term.

Validators read a pattern as ECMA-262 or as Python does, and the two differ. So a pattern has a narrow term, whose
texts both accept, and a wide one, which holds every text that either accepts. Negation swaps them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cache, lru_cache

from ferrule.constraints.regex import ranges, syntax
from ferrule.constraints.regex.syntax import Chars, Group, LookaheadAssertion, Node, Repeat
from ferrule.constraints.regex.terms import (
    ANY,
    EMPTY,
    NOTHING,
    Term,
    both,
    chain,
    either,
    literal,
    negate,
    one_of,
    repeat,
)


class _Behind(enum.Enum):
    """What an anchor can see to its left."""

    START = enum.auto()
    WORD = enum.auto()
    OTHER = enum.auto()
    UNSURE = enum.auto()


_Rest = Callable[[_Behind], Term]
_ANYTHING_FIRST = Repeat(Chars(ranges.ALL, ranges.ALL), 0, None)


@lru_cache(1024)
def searching(pattern: str, wide: bool = False) -> Term:
    """The texts that hold a match, as JSON Schema reads `pattern`."""
    return _Translator(wide).sequence((_ANYTHING_FIRST, syntax.parse(pattern)), lambda _: ANY)(_Behind.START)


@lru_cache(1024)
def matching(pattern: str) -> Term:
    """The texts that match as a whole."""
    return _Translator(wide=False).sequence((syntax.parse(pattern),), lambda _: EMPTY)(_Behind.START)


def is_approximate(pattern: str) -> bool:
    """An assertion inside a loop holds only in the loop's first and last round."""
    return _loops_over_assertion(syntax.parse(pattern))


def has_assertions(pattern: str) -> bool:
    return _asserts(syntax.parse(pattern))


def _children(node: Node) -> list[Node]:
    if isinstance(node, Group):
        return [item for option in node.options for item in option]
    return [node.item] if isinstance(node, Repeat) else [node.group] if isinstance(node, LookaheadAssertion) else []


def _asserts(node: Node) -> bool:
    return isinstance(node, str | LookaheadAssertion) or any(map(_asserts, _children(node)))


def _loops_over_assertion(node: Node) -> bool:
    if isinstance(node, Repeat) and (node.high is None or node.high > 2) and _asserts(node):
        return True
    return any(map(_loops_over_assertion, _children(node)))


class _Translator:
    """Works from the right, since an assertion constrains all that follows it."""

    def __init__(self, wide: bool) -> None:
        self._wide = wide

    def sequence(self, items: tuple[Node, ...], rest: _Rest) -> _Rest:
        plain: list[Term] = []
        for item in reversed(items):
            if _asserts(item):
                rest, plain = cache(self._asserting(item, self._consuming(chain(*reversed(plain)), rest))), []
            else:
                plain.append(self._plain(item))
        return self._consuming(chain(*reversed(plain)), rest)

    def _plain(self, node: Node) -> Term:
        if isinstance(node, Chars):
            if node.ecma == node.python:
                return one_of(node.ecma)
            return one_of(ranges.union(*node) if self._wide else ranges.intersection(*node))
        if isinstance(node, Group):
            return either(*(chain(*map(self._plain, option)) for option in node.options))
        if isinstance(node, Repeat):
            return repeat(self._plain(node.item), node.low, node.high)
        return EMPTY if self._wide else NOTHING

    def _consuming(self, term: Term, rest: _Rest) -> _Rest:
        def language(behind: _Behind) -> Term:
            word, other, unsure = rest(_Behind.WORD), rest(_Behind.OTHER), rest(_Behind.UNSURE)
            if word is other is unsure:
                if rest(behind) is unsure:
                    return chain(term, unsure)
                longer = [chain(both(term, negate(EMPTY)), unsure)]
            else:
                ends = zip(_word_classes(), (word, other, unsure), strict=True)
                longer = [chain(both(term, chain(ANY, last)), after) for last, after in ends]
            return either(rest(behind) if term.nullable else NOTHING, *longer)

        return rest if term is EMPTY else cache(language)

    def _asserting(self, node: Node, rest: _Rest) -> _Rest:
        if isinstance(node, Group):
            options = [self.sequence(option, rest) for option in node.options]
            return lambda behind: either(*(option(behind) for option in options))
        if isinstance(node, Repeat):
            return self._asserting(self._unrolled(node), rest)
        if isinstance(node, LookaheadAssertion):
            ahead = _Translator(self._wide == node.positive).sequence((node.group,), lambda _: ANY)
            return lambda behind: both(ahead(behind) if node.positive else negate(ahead(behind)), rest(behind))
        if node == "^":
            return lambda behind: rest(behind) if behind is _Behind.START else NOTHING
        if node == "$":  # Python lets it match before a final line break
            return lambda behind: both(repeat(literal("\n"), 0, int(self._wide)), rest(behind))
        return lambda behind: both(self._boundary(behind, node == "b"), rest(behind))

    def _unrolled(self, node: Repeat) -> Group:
        counts = [count for count in (0, 1) if node.low <= count and (node.high is None or count <= node.high)]
        options: list[tuple[Node, ...]] = [(node.item,) * count for count in counts]
        if node.high is None or node.high >= 2:
            middle = Repeat(self._settled(node.item), max(0, node.low - 2), node.high and node.high - 2)
            options.append((node.item, middle, node.item))
        return Group(tuple(options))

    def _settled(self, node: Node) -> Node:
        """With each assertion taken as true if wide, and as false if narrow."""
        if isinstance(node, Group):
            return Group(tuple(tuple(map(self._settled, option)) for option in node.options))
        if isinstance(node, Repeat):
            return Repeat(self._settled(node.item), node.low, node.high)
        return node if isinstance(node, Chars) else Group(((),) if self._wide else ())

    def _boundary(self, behind: _Behind, wanted: bool) -> Term:
        if behind is _Behind.UNSURE:
            return ANY if self._wide else NOTHING
        word, other, unsure = (chain(first, ANY) for first in _word_classes())
        sure = either(EMPTY, other) if (behind is _Behind.WORD) == wanted else word
        if behind is _Behind.START and not wanted and not self._wide:
            sure = other  # the dialects disagree about \B in an empty text
        return either(sure, unsure) if self._wide else sure


@cache
def _word_classes() -> tuple[Term, Term, Term]:
    """Word characters, other characters, and those that the dialects may disagree on."""
    word, beyond_ascii = syntax.shorthand("w").ecma, ranges.union([(0x80, ranges.LAST)])
    return one_of(word), one_of(ranges.complement(ranges.union(word, beyond_ascii))), one_of(beyond_ascii)
