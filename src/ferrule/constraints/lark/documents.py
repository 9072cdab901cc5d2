"""Writes the grammar of a JSON document."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from llguidance import LLMatcher

from ferrule.constraints.lark.rules import Rules, constant, count, escaped, quoted, spelled
from ferrule.constraints.outline import Document
from ferrule.constraints.regex.terms import ANY, CHARACTER, EMPTY, Kind, Term, both, chain, either, negate, repeat
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.shapes import Array, Object, Property, Shape, String, Word

_HEX = "[0-9a-fA-F]"
_UNICODE_ESCAPE = rf"u([0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}}|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_EXACT_BOUND = 1e15
_LONGEST_INTERSECTED = 1000  # characters
_INTRICATE = 30  # distinct parts of a term
_LONG_COUNT = 12
_TRACKED_KEYS = 64  # the bits in a rule's parameter; the cursor keeps further keys from repeating


def tractable(shape: String) -> Term:
    """llguidance searches an intersection for a match at every step, and gives up among nested or very long counts."""
    term, most = shape.term, shape.most
    if _size(term) > _INTRICATE:
        term, most = _without_long_counts(term) if term.kind is Kind.BOTH else term, None
    elif term is not ANY and most is not None and most > _LONGEST_INTERSECTED:
        most = None
    return both(term, repeat(CHARACTER, shape.least, most))


def _size(term: Term) -> int:
    found, waiting = {term}, [term]
    while waiting:
        waiting += (new := set(waiting.pop().parts) - found)
        found |= new
    return len(found)


@lru_cache(4096)
def _without_long_counts(term: Term) -> Term:
    """It matches all that the term does."""
    if term.kind in (Kind.CHARS, Kind.NOT):
        return term
    parts = list(map(_without_long_counts, term.parts))
    if term.kind is Kind.REPEAT:
        return repeat(parts[0], term.low, None if (term.high or 0) - term.low > _LONG_COUNT else term.high)
    return {Kind.CHAIN: chain, Kind.EITHER: either, Kind.BOTH: both}[term.kind](*parts)


class DocumentWriter:
    _must_escape = r"\x00-\x1f"  # cannot stand in a string as they are

    def __init__(self, rules: Rules, document: Document, prefix: str) -> None:
        self._rules, self._nodes, self._prefix = rules, document.filler.nodes, prefix
        self._gap = f" {rules.define(rules.term(both(document.gap, negate(EMPTY))), 'T')}?" if document.gap else ""
        self._comma = f'",{document.filler.space}"{self._gap}'
        self._colon = f'":{document.filler.space}"{self._gap}'
        self._reached: set[int] = set()
        self._waiting: list[int] = []
        self._objects = itertools.count()

    def write(self) -> str:
        """Returns the name of the document's rule."""
        start = self._node(0)
        self._write_nodes()
        return start

    def _write_nodes(self) -> None:
        while self._waiting:
            node = self._waiting.pop()
            options = " | ".join(dict.fromkeys(map(self._shape, self._nodes[node])))
            self._rules.lines.append(f"{self._prefix}{node}: {options}")

    def _node(self, node: int) -> str:
        if node not in self._reached:
            self._reached.add(node)
            self._waiting.append(node)
        return f"{self._prefix}{node}"

    def _shape(self, shape: Shape) -> str:
        match shape:
            case Word():
                return quoted(shape.text)
            case String():
                return self._string(shape, is_key=False)
            case Number():
                return self._number(shape)
            case Array():
                return self._brackets("[]", self._items(shape), shape.least == 0)
        return self._brackets("{}", self._members(shape), shape.least == 0 and not shape.required_places)

    def _brackets(self, pair: str, inside: str | None, may_be_empty: bool) -> str:
        middle = f"({inside}{self._gap}){'?' * may_be_empty}" if inside else ""
        return self._rules.rule([f'"{pair[0]}"{self._gap} {middle} "{pair[1]}"'])

    def _string(self, shape: String, is_key: bool, quote: str = '"') -> str:
        rules, mark = self._rules, quoted(quote)
        if shape.values is not None:
            spellings = (escaped(quote + spelled(value, quote) + quote) for value in shape.values)
            return rules.define(f"/{'|'.join(spellings)}/", "T")
        if shape.within is not None:
            spans = rules.define(f"{mark} ({rules.spans(shape.within, shape.whole_words, quote)}) {mark}", "T")
            return rules.define(f"{spans} & {self._string(replace(shape, within=None), True, quote)}", "T")
        if shape.term is ANY and not is_key:
            # Anywhere else a character has one spelling, so no key or pattern can be dodged by an escape.
            any_spelling = rf"([^{quote}\\{self._must_escape}]|\\([{quote}\\\/bfnrt]|{_UNICODE_ESCAPE}))"
            return rules.define(f"/{quote}{any_spelling}{count(shape.least, shape.most)}{quote}/", "T")
        parts = tractable(shape)
        # Quotes go around each part, since llguidance finds its shortcuts only at the top of an intersection.
        enclosed = [
            "~" * (part.kind is Kind.NOT) + rules.define(f"{mark} {rules.term(inner, quote)} {mark}", "T")
            for part in (parts.parts if parts.kind is Kind.BOTH else (parts,))
            for inner in [part.parts[0] if part.kind is Kind.NOT else part]
        ]
        if all(part.startswith("~") for part in enclosed):
            enclosed.insert(0, self._string(String(), True, quote))
        return rules.define(" & ".join(enclosed), "T")

    def _key(self, name: str) -> str:
        """With all that comes before its value."""
        return f"{constant(quoted(name))} {self._colon}"

    def _other_key(self, keys: String) -> str:
        return f"{self._string(keys, True)} {self._colon}"

    def _number(self, shape: Number) -> str:
        if shape.values is not None:
            return self._rules.define("/" + "|".join(map(escaped, shape.spellings)) + "/", "T")
        if not shape.integer:  # llguidance's own bounds and steps ban exponents, and lose values such as 19.5
            return self._rules.define(f"/{shape.syntax.pattern}/", "T")
        plain = {"type": "integer"}
        bounds = {
            ("exclusive" + name.title() if bound in shape.excluded else name): bound
            for name, bound in (("minimum", shape.low), ("maximum", shape.high))
            if math.isfinite(bound) and (bound == 0 or 1 / _EXACT_BOUND < abs(bound) < _EXACT_BOUND)
        }
        steps = [int(step) for step in shape.multiples if step == int(step)]
        for schema in (*(plain | bounds | {"multipleOf": step} for step in steps[:1]), plain | bounds, plain):
            body = f"%json {json.dumps(schema)}"
            if schema == plain or not LLMatcher.validate_grammar(f"start: {body}"):
                break
        return self._rules.define(body, "r")

    def _items(self, shape: Array) -> str | None:
        known = len(shape.prefix)
        tail = ""
        if shape.rest is not None and (shape.most is None or shape.most > known):
            first = max(known, 1)  # without a prefix, the first item has no comma
            times = count(max(0, shape.least - first), shape.most and shape.most - first)
            tail = "" if shape.most == first else f"({self._comma} {self._node(shape.rest)}){times}"
            if not known:
                return f"{self._node(shape.rest)} {tail}"
        for index in reversed(range(1, known)):
            tail = self._rules.rule([f"{self._comma} {self._node(shape.prefix[index])} {tail}"]) + "?" * (
                index >= shape.least
            )
        return f"{self._node(shape.prefix[0])} {tail}" if known else None

    def _members(self, shape: Object) -> str | None:
        """One member or more. After N required keys, rule fN has the next member, and mN all that may follow one."""
        if shape.most == 0 or not (shape.properties or shape.others):
            return None
        optional = [each for each in shape.properties if not each.required]
        bits = {each.name: bit for bit, each in enumerate(optional[:_TRACKED_KEYS])}
        # A rule's parameter has a bit for each optional key that has been written.
        own, same = f"{self._prefix}o{next(self._objects)}_", "::_" * bool(optional)

        def options(properties: Iterable[Property], then: str) -> Iterator[str]:
            for each in properties:
                member = f"{self._key(each.name)} {self._node(each.node)}"
                bit = bits.get(each.name)
                yield f"{member} {then}" + (same if bit is None else f"::set_bit({bit}) %if bit_clear({bit})")

        def define(name: str, bodies: Iterable[str]) -> None:
            self._rules.lines.append(f"{own}{name}{same}: {' | '.join(bodies)}")

        last = len(shape.required_places)
        endings = list(options(optional, f"{own}m{last}"))
        if shape.others:
            rule = self._rules.rule
            other = rule(f"{self._other_key(keys)} {self._node(node)}" for keys, node in shape.others)
            # Recursion would make the parser's work at each key grow with the number before it.
            endings.append(f"{other} ({self._comma} {other})* {own}listed{same}")
            define("listed", ['""', *[f"{self._comma} {own}optional{same}"] * bool(optional)])
            if optional:
                define("optional", endings[:-1])
                endings[:-1] = [f"{own}optional{same}"]
        if endings:
            define(f"f{last}", endings)
        can_run_out = bits and len(bits) == len(optional) and not shape.others
        while_any_left = f" %if not(is_ones([0:{len(bits)}]))" if can_run_out else ""
        define(f"m{last}", ['""', *[f"{self._comma} {own}f{last}{same}{while_any_left}"] * bool(endings)])
        for index, (before, at) in enumerate(itertools.pairwise([-1, *shape.required_places])):
            run, required = shape.properties[before + 1 : at], shape.properties[at : at + 1]
            define(f"f{index}", [*options(run, f"{own}m{index}"), *options(required, f"{own}m{index + 1}")])
            define(f"m{index}", [f"{self._comma} {own}f{index}{same}"])
        return f"{own}f0" + "::0x0" * bool(optional)
