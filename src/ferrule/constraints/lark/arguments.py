"""Writes the grammar of a call's arguments in a notation other than JSON."""

from __future__ import annotations

from dataclasses import replace

from ferrule.constraints.arguments import NotatedArguments
from ferrule.constraints.lark.documents import DocumentWriter, tractable
from ferrule.constraints.lark.rules import Rules, constant, escaped, quoted
from ferrule.constraints.outline import Document
from ferrule.constraints.regex import terms
from ferrule.constraints.regex.terms import ANY, CHARACTER, Term, any_literal, both, containing, literal, negate
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.shapes import Array, Object, Shape, String, Word
from ferrule.model.formats.notations import JSON_QUOTES, Quotes, Syntax
from ferrule.model.formats.transcriber import INTEGER

_LONGEST_COUNTED = 20  # characters; llguidance gives up on long counts before an end mark, so the cursor keeps those


class _ValueWriter(DocumentWriter):
    """The values within containers of one syntax."""

    def __init__(self, rules: Rules, document: Document, prefix: str, syntax: Syntax) -> None:
        super().__init__(rules, document, prefix)
        self._syntax = syntax
        self._comma = quoted(syntax.comma) if syntax.comma else ""
        if len(syntax.strings) > 1:  # templates that write Python leave line breaks as they are
            self._must_escape = r"\x00-\x08\x0b-\x1f"

    def _shape(self, shape: Shape) -> str:
        if isinstance(shape, Word):
            return self._word(shape, "")
        if isinstance(shape, String):
            return self._rules.rule(self._enclosed(shape, quotes, is_key=False) for quotes in self._syntax.strings)
        return super()._shape(shape)

    def _word(self, shape: Word, end: str) -> str:
        spellings = (escaped(spelling + end) for spelling, word in self._syntax.words if word == shape.text)
        return self._rules.define(f"/{'|'.join(spellings)}/", "T")

    def _key(self, name: str) -> str:
        """Cut into lexemes as other keys are, since the lexer never backs up."""
        return self._rules.rule(
            self._enclosed(String(values=(name,)), quotes, True)
            if quotes.escapes
            else constant(quotes.start + name + quotes.end)
            for quotes in self._syntax.key_quotes(name)
        )

    def _other_key(self, keys: String) -> str:
        return self._rules.rule(
            self._enclosed(keys, quotes, True, banned_starts="" if quotes.start else "\"'<)}" + quotes.end)
            for quotes in self._syntax.keys
        )

    def _enclosed(self, shape: String, quotes: Quotes, is_key: bool, banned_starts: str = "") -> str:
        rules = self._rules
        if quotes.escapes:
            colon = quotes.end[1:]
            return f"{self._string(shape, is_key, quotes.start)} {constant(colon) if colon else ''}"
        end = literal(quotes.end)
        # One lexeme, which stops at the first end mark: the lexer would take a longer match if there were one.
        parts = [terms.chain(_text_of(shape), end), negate(terms.chain(containing(end), CHARACTER))]
        if banned_starts:
            parts.append(negate(terms.chain(any_literal(banned_starts), ANY)))
        body = rules.term(both(*parts))
        if shape.within is not None:
            spans = rules.define(f"({rules.spans(shape.within, shape.whole_words, '')}) {constant(quotes.end)}", "T")
            body = f"{spans} & {body}"
        lexeme = rules.define(body, "T")
        return rules.define(f"{constant(quotes.start)} {lexeme}", "T") if quotes.start else lexeme


def _text_of(shape: String) -> Term:
    if shape.values is not None:
        return any_literal(shape.values)
    most = shape.most if (shape.most or 0) <= _LONGEST_COUNTED else None
    return tractable(replace(shape, least=min(shape.least, _LONGEST_COUNTED), most=most))


class ArgumentsWriter(_ValueWriter):
    """The outermost object, whose opening is part of the call's head."""

    def __init__(self, rules: Rules, arguments: NotatedArguments, prefix: str) -> None:
        document, notation = Document(arguments.json_filler, None), arguments.notation
        super().__init__(rules, document, prefix, notation.top)
        self._nested = _ValueWriter(rules, document, f"{prefix}n", notation.nested)

    def write(self) -> str:
        start = self._rules.rule(self._object(shape) for shape in self._nodes[0] if isinstance(shape, Object))
        self._nested._write_nodes()
        return start

    def _object(self, shape: Object) -> str:
        members, may_be_empty = self._members(shape), shape.least == 0 and not shape.required_places
        return (f"({members}){'?' * may_be_empty} " if members else "") + constant(self._syntax.object_end)

    def _node(self, node: int) -> str:
        if not self._syntax.value_end:
            return self._nested._node(node)
        return self._rules.rule(self._ended_value(shape, self._nodes[node]) for shape in self._nodes[node])

    def _ended_value(self, shape: Shape, rivals: tuple[Shape, ...]) -> str:
        """A string without quotes could go on past a word or a number, so those share a lexeme with their end."""
        end = self._syntax.value_end
        if isinstance(shape, Word):
            return self._word(shape, end)
        if isinstance(shape, Number) and any(isinstance(each, String) for each in rivals):
            return self._rules.define(f"/({INTEGER if shape.integer else shape.syntax.pattern}){escaped(end)}/", "T")
        if not isinstance(shape, String):
            return f"{self._nested._shape(shape)} {constant(end)}"
        starts = {Array: '"[', Object: '"{', Number: '"'}
        taken = "".join(starts.get(type(each), "") for each in rivals)
        unquoted = self._enclosed(shape, Quotes("", end), False, taken)
        return f"{unquoted} | {self._enclosed(shape, JSON_QUOTES, False)} {constant(end)}" if taken else unquoted
