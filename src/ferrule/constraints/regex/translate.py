"""From a pattern to a term.

Validators read a pattern as ECMA-262 or as Python does, and the two differ. So a pattern has a narrow term, whose
texts both accept, and a wide one, which holds every text that either accepts. Negation swaps them.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from ferrule.constraints.regex import ranges, syntax
from ferrule.constraints.regex.automaton import Automaton, State
from ferrule.constraints.regex.loops import without_testing_loops
from ferrule.constraints.regex.reach import children, descendants, looks_outside, reach
from ferrule.constraints.regex.syntax import (
    Chars,
    Group,
    LookaheadAssertion,
    LookbehindAssertion,
    Node,
    PatternError,
    Repeat,
)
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

APPROXIMATE_LOSS = "an assertion that looks outside its repetition is met only in the first and last round"
DIALECT_LOSS = r"\w and \b know only ASCII letters, and \W leaves out the other letters too"


class _Last(enum.Enum):
    """The character to the left, as an anchor sees it."""

    START = enum.auto()
    WORD = enum.auto()
    OTHER = enum.auto()
    UNSURE = enum.auto()


class _Behind(NamedTuple):
    """All that assertions can know of the text to their left."""

    last: _Last
    memory: State  # a term for each lookbehind, which is nullable just where the lookbehind's text has ended


_Rest = Callable[[_Behind], Term]
_Lookbehinds = dict[tuple[LookbehindAssertion, bool], Term]  # by whether it is read wide
_ANYTHING_FIRST = Repeat(Chars(ranges.ALL, ranges.ALL), 0, None)
_AFTER_TEXT = (_Last.WORD, _Last.OTHER, _Last.UNSURE)


@lru_cache(1024)
def searching(pattern: str, wide: bool = False) -> Term:
    """The texts that hold a match, as JSON Schema reads `pattern`."""
    return _translate((_ANYTHING_FIRST, _parsed(pattern)), wide, ANY)


@lru_cache(1024)
def matching(pattern: str) -> Term:
    """The texts that match as a whole."""
    return _translate((_parsed(pattern),), False, EMPTY)


def is_approximate(pattern: str) -> bool:
    return any(
        isinstance(node, Repeat) and (node.high is None or node.high > 2) and looks_outside(node)
        for node in descendants(_parsed(pattern))
    )


def depends_on_dialect(pattern: str) -> bool:
    """Whether Python and ECMA-262 disagree about its letters, such as é."""
    return any(
        ranges.contains(node.ecma, ord("é")) != ranges.contains(node.python, ord("é"))
        if isinstance(node, Chars)
        else node in ("b", "B")
        for node in descendants(syntax.parse(pattern))
    )


def has_assertions(pattern: str) -> bool:
    return not all(isinstance(node, Chars | Group | Repeat) for node in descendants(syntax.parse(pattern)))


def _parsed(pattern: str) -> Group:
    return without_testing_loops(syntax.parse(pattern))


def _translate(items: tuple[Node, ...], wide: bool, ending: Term) -> Term:
    lookbehinds = {key: _ending_in(*key) for item in items for key in _lookbehinds(item, wide)}
    automaton = Automaton(tuple(lookbehinds.values()))
    language = _Translator(wide, lookbehinds, automaton).sequence(items, lambda _: ending)
    return language(_Behind(_Last.START, automaton.states[0]))


def _lookbehinds(node: Node, wide: bool) -> Iterator[tuple[LookbehindAssertion, bool]]:
    """Those that need the text before this node, each with whether its own pattern is read wide."""
    if isinstance(node, LookbehindAssertion):
        yield node, wide == node.positive
    elif looks_outside(node):
        for child in children(node):
            yield from _lookbehinds(child, wide == node.positive if isinstance(node, LookaheadAssertion) else wide)


def _ending_in(node: LookbehindAssertion, wide: bool) -> Term:
    if reach(node).right:
        raise PatternError("has a lookbehind that also looks ahead, which is not supported")
    return _translate((_ANYTHING_FIRST, node.group), wide, EMPTY)


class _Translator:
    """Works from the right, since an assertion constrains all that follows it."""

    def __init__(self, wide: bool, lookbehinds: _Lookbehinds, automaton: Automaton) -> None:
        self._wide, self._lookbehinds, self._automaton = wide, lookbehinds, automaton

    def sequence(self, items: tuple[Node, ...], rest: _Rest) -> _Rest:
        plain: list[Term] = []
        for item in reversed(items):
            if looks_outside(item):
                rest, plain = cache(self._asserting(item, self._consuming(chain(*reversed(plain)), rest))), []
            else:
                plain.append(self._plain(item))
        return self._consuming(chain(*reversed(plain)), rest)

    def _plain(self, node: Node) -> Term:
        """For a node that matches the same texts wherever it stands."""
        if isinstance(node, Chars):
            if node.ecma == node.python:
                return one_of(node.ecma)
            return one_of(ranges.union(*node) if self._wide else ranges.intersection(*node))
        if isinstance(node, Repeat):
            return repeat(self._plain(node.item), node.low, node.high)
        assert isinstance(node, Group)
        return either(
            *(
                _translate(option, self._wide, EMPTY)
                if any(map(looks_outside, option))
                else chain(*map(self._plain, option))
                for option in node.options
            )
        )

    def _consuming(self, term: Term, rest: _Rest) -> _Rest:
        def onward(memory: State, text: Term, last: _Last) -> Term:
            """The text, and then whatever may follow the state that it leads to."""
            goals: defaultdict[Term, list[State]] = defaultdict(list)
            for state in self._automaton.states:
                goals[rest(_Behind(last, state))].append(state)
            goals.pop(NOTHING, None)
            return either(
                *(chain(both(text, self._automaton.leading(memory, each)), after) for after, each in goals.items())
            )

        def language(behind: _Behind) -> Term:
            states, empty = self._automaton.states, rest(behind) if term.nullable else NOTHING
            if any(len({rest(_Behind(last, state)) for last in _AFTER_TEXT}) > 1 for state in states):
                ends = zip(_word_classes(), _AFTER_TEXT, strict=True)
                return either(empty, *(onward(behind.memory, both(term, chain(ANY, end)), last) for end, last in ends))
            if not term.nullable or empty is rest(behind._replace(last=_Last.UNSURE)):
                return onward(behind.memory, term, _Last.UNSURE)
            return either(empty, onward(behind.memory, both(term, negate(EMPTY)), _Last.UNSURE))

        return rest if term is EMPTY else cache(language)

    def _asserting(self, node: Node, rest: _Rest) -> _Rest:
        if isinstance(node, Group):
            options = [self.sequence(option, rest) for option in node.options]
            return lambda behind: either(*(option(behind) for option in options))
        if isinstance(node, Repeat):
            return self._asserting(self._unrolled(node), rest)
        if isinstance(node, LookaheadAssertion):
            translator = _Translator(self._wide == node.positive, self._lookbehinds, self._automaton)
            ahead = translator.sequence((node.group,), lambda _: ANY)
            return lambda behind: both(ahead(behind) if node.positive else negate(ahead(behind)), rest(behind))
        if isinstance(node, LookbehindAssertion):
            index, wanted = list(self._lookbehinds).index((node, self._wide == node.positive)), node.positive
            return lambda behind: rest(behind) if behind.memory[index].nullable == wanted else NOTHING
        if node == "^":
            return lambda behind: rest(behind) if behind.last is _Last.START else NOTHING
        if node == "$":  # Python lets it match before a final line break
            return lambda behind: both(repeat(literal("\n"), 0, int(self._wide)), rest(behind))
        return lambda behind: both(self._boundary(behind.last, node == "b"), rest(behind))

    def _unrolled(self, node: Repeat) -> Group:
        counts = [count for count in (0, 1) if node.low <= count and (node.high is None or count <= node.high)]
        options: list[tuple[Node, ...]] = [(node.item,) * count for count in counts]
        if node.high is None or node.high >= 2:
            middle = Repeat(self._settled(node.item), max(0, node.low - 2), node.high and node.high - 2)
            options.append((node.item, middle, node.item))
        return Group(tuple(options))

    def _settled(self, node: Node) -> Node:
        """With each assertion taken as true if wide, and as false if narrow."""
        if not looks_outside(node):
            return node
        if isinstance(node, Group):
            return Group(tuple(tuple(map(self._settled, option)) for option in node.options))
        if isinstance(node, Repeat):
            return Repeat(self._settled(node.item), node.low, node.high)
        return Group(((),)) if self._wide else Chars((), ())

    def _boundary(self, last: _Last, wanted: bool) -> Term:
        if last is _Last.UNSURE:
            return ANY if self._wide else NOTHING
        word, other, unsure = (chain(first, ANY) for first in _word_classes())
        sure = either(EMPTY, other) if (last is _Last.WORD) == wanted else word
        if last is _Last.START and not wanted and not self._wide:
            sure = other  # the dialects disagree about \B in an empty text
        return either(sure, unsure) if self._wide else sure


@cache
def _word_classes() -> tuple[Term, Term, Term]:
    """Word characters, other characters, and those that the dialects may disagree on."""
    word, beyond_ascii = syntax.shorthand("w").ecma, ranges.union([(0x80, ranges.LAST)])
    return one_of(word), one_of(ranges.complement(ranges.union(word, beyond_ascii))), one_of(beyond_ascii)
