"""Writes an outline as a grammar in llguidance's Lark.

The grammar may allow more than the outline does: it leaves out uniqueness, property counts, the finer points of numbers
and some lengths. The cursor enforces those, by refusing any token after which no valid ending exists.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from llguidance import LLMatcher

from ferrule.constraints.outline import Chain, Choice, Document, FreeForm, Outline, Text, Token
from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.ranges import Ranges
from ferrule.constraints.regex.terms import ANY, CHARACTER, EMPTY, Kind, Term, both, chain, either, negate, repeat
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.shapes import Array, Object, Property, Shape, String, Word
from ferrule.constraints.words import words

_MUST_ESCAPE = ranges.union([(0, 0x1F)], ranges.of('"\\'))
_HEX = "[0-9a-fA-F]"
# Only in free strings. Anywhere else a character has one spelling, so no key or pattern can be dodged by an escape.
_ANY_SPELLING = (
    rf'([^"\\\x00-\x1f]|\\(["\\\/bfnrt]|u([0-9a-cefA-CEF]{_HEX}|[dD][0-7]){_HEX}{{2}}'
    rf"|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))"
)
_LARGEST_COUNT = 1_000_000  # a bound beyond every context is no bound
_EXACT_BOUND = 1e15
_LONGEST_INTERSECTED = 1000  # characters
_INTRICATE = 30  # distinct parts of a term
_LONG_COUNT = 12
_TRACKED_KEYS = 64  # the bits in a rule's parameter; the cursor keeps further keys from repeating


def to_lark(outline: Outline) -> str:
    writer = _Writer()
    return "\n".join([f"start: {writer.outline(outline)}", *writer.lines])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _constant(text: str) -> str:
    return f"/{_escaped(text)}/"


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)


def _count(low: int, high: int | None) -> str:
    return f"{{{low},{'' if high is None or high > _LARGEST_COUNT else high}}}"


def _class(chars: Ranges) -> str:
    if not chars:
        return r"[^\x00-\x{10ffff}]"
    if len(chars) == 1 and chars[0][0] == chars[0][1]:
        return _escaped(chr(chars[0][0]))
    return "[" + "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in chars) + "]"


def _class_in_json(chars: Ranges) -> str:
    special = ranges.intersection(chars, _MUST_ESCAPE)
    if not special:
        return _class(chars)
    escapes = (_escaped(_quoted(chr(code))[1:-1]) for low, high in special for code in range(low, high + 1))
    return "(" + "|".join([_class(ranges.intersection(chars, ranges.complement(_MUST_ESCAPE))), *escapes]) + ")"


def _tractable(shape: String) -> Term:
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


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._expressions: dict[tuple[Term, bool], str] = {}
        self._documents: dict[Document, str] = {}

    def define(self, body: str, prefix: str) -> str:
        """Lark takes a name in capitals for a lexeme, and any other for a rule."""
        if prefix + body not in self._names:
            self._names[prefix + body] = name = f"{prefix}{len(self._names)}"
            self.lines.append(f"{name}: {body}")
        return self._names[prefix + body]

    def rule(self, options: Iterable[str]) -> str:
        return self.define(" | ".join(option or '""' for option in options), "r")

    def outline(self, outline: Outline) -> str:
        match outline:
            case Text():
                return '""' if outline.term is EMPTY else self.define(self.term(outline.term, False), "T")
            case Token():
                return f"<[{outline.id}]>"
            case Document():
                if outline not in self._documents:
                    self._documents[outline] = f"d{len(self._documents)}_"
                    _DocumentWriter(self, outline, self._documents[outline]).write()
                return self._documents[outline] + "0"
            case FreeForm():
                return self.define(f"%lark {{\n{outline.lark}\n}}", "r")
            case Chain():
                return " ".join(map(self.outline, outline.parts))
            case Choice():
                return self.rule(map(self.outline, outline.parts))
        return f"({self.outline(outline.part)})*"

    def spans(self, texts: tuple[str, ...], whole_words: bool) -> str:
        """As JSON strings. A span is a run of whole chunks, so none begins inside an escape."""
        chunks = ([_quoted(each)[1:-1] for each in (words(text) if whole_words else text)] for text in texts)
        names = [self.define(f"%regex {json.dumps({'substring_chunks': each})}", "T") for each in chunks]
        return self.define(f'"\\"" ({" | ".join(names)}) "\\""', "T")

    def term(self, term: Term, in_json: bool) -> str:
        """A regular expression between slashes, or the name of a lexeme."""
        if (term, in_json) not in self._expressions:
            self._expressions[term, in_json] = self._translate(term, in_json)
        return self._expressions[term, in_json]

    def _translate(self, term: Term, in_json: bool) -> str:
        if term.kind is Kind.CHARS:
            return f"/{_class_in_json(term.chars) if in_json else _class(term.chars)}/"
        parts = [self.term(part, in_json) for part in term.parts]
        if term.kind is Kind.NOT:  # llguidance's complement is over bytes
            return self.define(f"{self.term(ANY, in_json)} & ~{parts[0]}", "T")
        if term.kind is Kind.BOTH:
            return self.define(" & ".join(parts), "T")
        count = _count(term.low, term.high) if term.kind is Kind.REPEAT else ""
        joint = "|" if term.kind is Kind.EITHER else ""
        if all(part.startswith("/") and len(part) < 2000 for part in parts):
            return f"/({joint.join(part[1:-1] for part in parts)}){count}/"
        return self.define(f"({f' {joint} '.join(parts)}){count}", "T")


class _DocumentWriter:
    def __init__(self, writer: _Writer, document: Document, prefix: str) -> None:
        self._writer, self._nodes, self._prefix = writer, document.filler.nodes, prefix
        self._gap = (
            f" {writer.define(writer.term(both(document.gap, negate(EMPTY)), False), 'T')}?" if document.gap else ""
        )
        self._comma = f'",{document.filler.space}"{self._gap}'
        self._colon = f'":{document.filler.space}"{self._gap}'
        self._reached, self._waiting = {0}, [0]
        self._objects = itertools.count()

    def write(self) -> None:
        while self._waiting:
            node = self._waiting.pop()
            options = " | ".join(dict.fromkeys(map(self._shape, self._nodes[node])))
            self._writer.lines.append(f"{self._prefix}{node}: {options}")

    def _node(self, node: int) -> str:
        if node not in self._reached:
            self._reached.add(node)
            self._waiting.append(node)
        return f"{self._prefix}{node}"

    def _shape(self, shape: Shape) -> str:
        match shape:
            case Word():
                return _quoted(shape.text)
            case String():
                return self._string(shape, is_key=False)
            case Number():
                return self._number(shape)
            case Array():
                return self._brackets("[]", self._items(shape), shape.least == 0)
        return self._brackets("{}", self._members(shape), shape.least == 0 and not shape.required_places)

    def _brackets(self, pair: str, inside: str | None, may_be_empty: bool) -> str:
        middle = f"({inside}{self._gap}){'?' * may_be_empty}" if inside else ""
        return self._writer.rule([f'"{pair[0]}"{self._gap} {middle} "{pair[1]}"'])

    def _string(self, shape: String, is_key: bool) -> str:
        writer = self._writer
        if shape.values is not None:
            return writer.define("/" + "|".join(_escaped(_quoted(value)) for value in shape.values) + "/", "T")
        if shape.within is not None:
            rest = self._string(replace(shape, within=None), is_key=True)
            return writer.define(f"{writer.spans(shape.within, shape.whole_words)} & {rest}", "T")
        if shape.term is ANY and not is_key:
            return writer.define(f'/"{_ANY_SPELLING}{_count(shape.least, shape.most)}"/', "T")
        parts = _tractable(shape)
        # Quotes go around each part, since llguidance finds its shortcuts only at the top of an intersection.
        quoted = [
            "~" * (part.kind is Kind.NOT) + writer.define(f'"\\"" {writer.term(inner, True)} "\\""', "T")
            for part in (parts.parts if parts.kind is Kind.BOTH else (parts,))
            for inner in [part.parts[0] if part.kind is Kind.NOT else part]
        ]
        if all(part.startswith("~") for part in quoted):
            quoted.insert(0, self._string(String(), is_key=True))
        return writer.define(" & ".join(quoted), "T")

    def _number(self, shape: Number) -> str:
        if shape.values is not None:
            return self._writer.define("/" + "|".join(map(_escaped, shape.spellings)) + "/", "T")
        if not shape.integer:  # llguidance's own bounds and steps ban exponents, and lose values such as 19.5
            return self._writer.define(f"/{shape.syntax.pattern}/", "T")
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
        return self._writer.define(body, "r")

    def _items(self, shape: Array) -> str | None:
        known = len(shape.prefix)
        tail = ""
        if shape.rest is not None and (shape.most is None or shape.most > known):
            first = max(known, 1)  # without a prefix, the first item has no comma
            count = _count(max(0, shape.least - first), shape.most and shape.most - first)
            tail = "" if shape.most == first else f"({self._comma} {self._node(shape.rest)}){count}"
            if not known:
                return f"{self._node(shape.rest)} {tail}"
        for index in reversed(range(1, known)):
            tail = self._writer.rule([f"{self._comma} {self._node(shape.prefix[index])} {tail}"]) + "?" * (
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
                member = f"{_constant(_quoted(each.name))} {self._colon} {self._node(each.node)}"
                bit = bits.get(each.name)
                yield f"{member} {then}" + (same if bit is None else f"::set_bit({bit}) %if bit_clear({bit})")

        def define(name: str, bodies: Iterable[str]) -> None:
            self._writer.lines.append(f"{own}{name}{same}: {' | '.join(bodies)}")

        last = len(shape.required_places)
        endings = list(options(optional, f"{own}m{last}"))
        if shape.others:
            rule = self._writer.rule
            other = rule(f"{self._string(keys, True)} {self._colon} {self._node(node)}" for keys, node in shape.others)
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
