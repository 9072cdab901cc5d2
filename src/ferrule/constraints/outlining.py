"""From a constraint of any kind to its outline."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ferrule.constraints.arguments import NotatedArguments
from ferrule.constraints.grammars import as_lark
from ferrule.constraints.outline import NOTHING_MORE, Document, FreeForm, Outline, Text, Token, chain, choice, loop
from ferrule.constraints.regex import ranges, terms
from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import ANY, CHARACTER, Term, any_literal, both, containing, negate
from ferrule.constraints.regex.translate import (
    APPROXIMATE_LOSS,
    DIALECT_LOSS,
    depends_on_dialect,
    is_approximate,
    matching,
)
from ferrule.constraints.schema.narrowing import narrow
from ferrule.constraints.schema.places import SchemaError
from ferrule.constraints.spec import ConstraintError, Narrowing, Spec
from ferrule.constraints.tags import Node, ends_of, read_tags
from ferrule.core.errors import brief
from ferrule.model.formats.notations import ValueTypes
from ferrule.model.pieces import Pieces

_LONGEST_GAP = 64


class Outliner:
    def __init__(self, spec: Spec, pieces: Pieces) -> None:
        self.narrowings: list[Narrowing] = []
        self.value_types: dict[str, ValueTypes] = {}  # by tool
        self._arguments: dict[tuple[str, str], Outline] = {}
        self._spec = spec
        self._pieces = pieces

    def outline(self) -> Outline:
        value = self._spec.value
        match self._spec.kind:
            case "json":
                return self._document(value, None)
            case "regex":
                return Text(self._pattern(value))
            case "choice":
                return Text(any_literal(value))
            case "grammar":
                return FreeForm(as_lark(value))
        return self._node(read_tags(value), ())

    def _pattern(self, pattern: str) -> Term:
        try:
            if is_approximate(pattern):
                self.narrowings.append(Narrowing("", "regex", APPROXIMATE_LOSS))
            if depends_on_dialect(pattern):
                self.narrowings.append(Narrowing("", "regex", DIALECT_LOSS))
            return matching(pattern)
        except PatternError as error:
            raise ConstraintError(f"the regex {brief(pattern)} {error}") from None

    def _document(self, schema: object, name: str | None) -> Document:
        pattern, gap = self._spec.whitespace, None
        if pattern is not None:
            term, blank = self._pattern(pattern), terms.one_of(ranges.of(" \t\n\r"))
            if shortest(both(term, negate(terms.repeat(blank)))) is not None:
                raise ConstraintError(f"the whitespace pattern {brief(pattern)} matches more than JSON's white space")
            gap = both(term, terms.repeat(blank, 1, _LONGEST_GAP))
        try:
            narrowed = narrow(schema, self._spec.for_pydantic, " " * (pattern is None), self._spec.quotable, bool(name))
        except SchemaError as error:
            if not (name and self._spec.spares_odd_tools):
                raise ConstraintError(f"in {name}, {error}" if name else str(error)) from None
            loss = f"{error}; so the arguments are not steered, and a call that fails the final check is an error"
            self.narrowings.insert(0, Narrowing(f"{name}#", "parameters", loss))
            return self._document({"type": "object"}, name)
        self.narrowings += [replace(each, pointer=f"{name or ''}#{each.pointer}") for each in narrowed.narrowings]
        return Document(narrowed.filler, gap if gap and shortest(gap) else None)

    def _named_document(self, schema: object, name: str | None) -> Outline:
        """A tool's arguments stand in several places of a grammar, and are outlined once."""
        if not name:
            return self._document(schema, None)
        if (key := (name, json.dumps(schema))) not in self._arguments:
            self._arguments[key] = document = self._document(schema, name)
            if self._spec.notation:
                notated = NotatedArguments.of(document.filler.nodes, self._spec.notation)
                self._arguments[key], self.value_types[name] = cast(Outline, notated), notated.types
        return self._arguments[key]

    def _constant(self, text: str) -> Outline:
        pieces, ids = enumerate(self._pieces.special_pattern.split(text)), self._pieces.special_texts
        return chain(*(Token(ids[piece]) if index % 2 else Text(terms.literal(piece)) for index, piece in pieces))

    def _node(self, node: Node, ends: Sequence[str]) -> Outline:
        """`ends` are the texts that end the enclosing tag, which free text inside it must not hold."""
        match node["type"]:
            case "const_string":
                return self._constant(node["value"])
            case "json_schema":
                return self._named_document(node["json_schema"], node.get("name"))
            case "regex":
                return Text(self._pattern(node["pattern"]))
            case "grammar":
                return FreeForm(as_lark(node["grammar"]))
            case "any_text":
                return _prose([*ends, *node.get("excludes", ())])
            case "sequence":
                return chain(*(self._node(each, ends) for each in node["elements"]))
            case "or":
                return choice(*(self._node(each, ends) for each in node["elements"]))
            case "tag":
                return self._tag(node, 0)
            case "triggered_tags":
                return self._triggered(node, ends)
            case "tags_with_separator":
                tag = choice(*(self._tag(each, 0) for each in node["tags"]))
                some = (
                    tag
                    if node.get("stop_after_first")
                    else chain(tag, loop(chain(self._constant(node["separator"]), tag)))
                )
                return some if node.get("at_least_one") else choice(some, NOTHING_MORE)
        content = self._node(node["content"], ends)
        return {
            "optional": choice(content, NOTHING_MORE),
            "star": loop(content),
            "plus": chain(content, loop(content)),
        }[node["type"]]

    def _tag(self, tag: Node, already_written: int) -> Outline:
        ends = ends_of(tag)
        content = self._node(tag["content"], [end for end in ends if end])
        return chain(self._constant(tag["begin"][already_written:]), content, choice(*map(self._constant, ends)))

    def _triggered(self, node: Node, ends: Sequence[str]) -> Outline:
        banned = [*node["triggers"], *ends, *node.get("excludes", ())]
        direct, after_prose = [], []
        for trigger in dict.fromkeys(node["triggers"]):
            if tags := [self._tag(tag, len(trigger)) for tag in node["tags"] if tag["begin"].startswith(trigger)]:
                direct.append(chain(self._constant(trigger), choice(*tags)))
                after_prose.append(chain(self._prose_up_to(trigger, banned), choice(*tags)))
        once, must_start = node.get("stop_after_first"), node.get("at_least_one")
        if once:
            return choice(*direct) if must_start else choice(*after_prose, self._unreserved(_prose(banned)))
        return chain(choice(*direct) if must_start else NOTHING_MORE, loop(choice(*after_prose)), _prose(banned))

    def _prose_up_to(self, trigger: str, banned: Sequence[str]) -> Outline:
        written = self._constant(trigger)
        if not isinstance(written, Text):
            return chain(self._unreserved(_prose(banned)), written)
        too_early = terms.chain(containing(any_literal(banned)), CHARACTER)
        return self._unreserved(Text(both(terms.chain(ANY, written.term), negate(too_early)), prose=True))

    def _unreserved(self, prose: Text) -> Text:
        if not (starts := self._spec.reserved_starts):
            return prose
        return replace(prose, term=both(prose.term, negate(terms.chain(any_literal(starts), ANY))))


def _prose(banned: Sequence[str]) -> Text:
    return Text(negate(containing(any_literal(banned))), prose=True)
