"""The rules and lexemes of one Lark grammar, each defined once."""

from __future__ import annotations

import json
from collections.abc import Iterable

from ferrule.constraints.regex import ranges
from ferrule.constraints.regex.ranges import Ranges
from ferrule.constraints.regex.terms import ANY, Kind, Term
from ferrule.constraints.words import words

_LARGEST_COUNT = 1_000_000  # a bound beyond every context is no bound


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def constant(text: str) -> str:
    return f"/{escaped(text)}/"


def escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)


def count(low: int, high: int | None) -> str:
    return f"{{{low},{'' if high is None or high > _LARGEST_COUNT else high}}}"


def _class(chars: Ranges) -> str:
    if not chars:
        return r"[^\x00-\x{10ffff}]"
    if len(chars) == 1 and chars[0][0] == chars[0][1]:
        return escaped(chr(chars[0][0]))
    return "[" + "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in chars) + "]"


def spelled(text: str, quote: str) -> str:
    """As it stands between two of this quote. Without one, nothing is escaped."""
    if quote == "'":
        return "".join({"'": "\\'", '"': '"'}.get(each) or quoted(each)[1:-1] for each in text)
    return quoted(text)[1:-1] if quote else text


def _class_within(chars: Ranges, quote: str) -> str:
    must_escape = ranges.union([(0, 0x1F)], ranges.of(quote + "\\"))
    if not (quote and (special := ranges.intersection(chars, must_escape))):
        return _class(chars)
    escapes = (escaped(spelled(chr(code), quote)) for low, high in special for code in range(low, high + 1))
    return "(" + "|".join([_class(ranges.intersection(chars, ranges.complement(must_escape))), *escapes]) + ")"


class Rules:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._expressions: dict[tuple[Term, str], str] = {}

    def define(self, body: str, prefix: str) -> str:
        """Lark takes a name in capitals for a lexeme, and any other for a rule."""
        if prefix + body not in self._names:
            self._names[prefix + body] = name = f"{prefix}{len(self._names)}"
            self.lines.append(f"{name}: {body}")
        return self._names[prefix + body]

    def rule(self, options: Iterable[str]) -> str:
        return self.define(" | ".join(option or '""' for option in options), "r")

    def spans(self, texts: tuple[str, ...], whole_words: bool, quote: str) -> str:
        """A span is a run of whole chunks, so none begins inside an escape."""
        chunks = ([spelled(each, quote) for each in (words(text) if whole_words else text)] for text in texts)
        return " | ".join(self.define(f"%regex {json.dumps({'substring_chunks': each})}", "T") for each in chunks)

    def term(self, term: Term, quote: str = "") -> str:
        """A regular expression between slashes, or the name of a lexeme, for the text between two of `quote`."""
        if (term, quote) not in self._expressions:
            self._expressions[term, quote] = self._translate(term, quote)
        return self._expressions[term, quote]

    def _translate(self, term: Term, quote: str) -> str:
        if term.kind is Kind.CHARS:
            return f"/{_class_within(term.chars, quote)}/"
        parts = [self.term(part, quote) for part in term.parts]
        if term.kind is Kind.NOT:  # llguidance's complement is over bytes
            return self.define(f"{self.term(ANY, quote)} & ~{parts[0]}", "T")
        if term.kind is Kind.BOTH:
            return self.define(" & ".join(parts), "T")
        times = count(term.low, term.high) if term.kind is Kind.REPEAT else ""
        joint = "|" if term.kind is Kind.EITHER else ""
        if all(part.startswith("/") and len(part) < 2000 for part in parts):
            return f"/({joint.join(part[1:-1] for part in parts)}){times}/"
        return self.define(f"({f' {joint} '.join(parts)}){times}", "T")
