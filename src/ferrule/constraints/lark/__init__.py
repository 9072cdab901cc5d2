"""Writes an outline as a grammar in llguidance's Lark.

The grammar may allow more than the outline does: it leaves out uniqueness, property counts, the finer points of numbers
and some lengths. The cursor enforces those, by refusing any token after which no valid ending exists.
"""

from __future__ import annotations

from ferrule.constraints.arguments import NotatedArguments
from ferrule.constraints.lark.arguments import ArgumentsWriter
from ferrule.constraints.lark.documents import DocumentWriter
from ferrule.constraints.lark.rules import Rules
from ferrule.constraints.outline import Chain, Choice, Document, FreeForm, Outline, Text, Token
from ferrule.constraints.regex.terms import EMPTY


def to_lark(outline: Outline) -> str:
    writer = _OutlineWriter()
    return "\n".join([f"start: {writer.write(outline)}", *writer.rules.lines])


class _OutlineWriter:
    def __init__(self) -> None:
        self.rules = Rules()
        self._documents: dict[Document | NotatedArguments, str] = {}

    def write(self, outline: Outline) -> str:
        match outline:
            case Text():
                return '""' if outline.term is EMPTY else self.rules.define(self.rules.term(outline.term), "T")
            case Token():
                return f"<[{outline.id}]>"
            case Document() | NotatedArguments():
                return self._document(outline)
            case FreeForm():
                return self.rules.define(f"%lark {{\n{outline.lark}\n}}", "r")
            case Chain():
                return " ".join(map(self.write, outline.parts))
            case Choice():
                return self.rules.rule(map(self.write, outline.parts))
        return f"({self.write(outline.part)})*"

    def _document(self, document: Document | NotatedArguments) -> str:
        if document not in self._documents:
            prefix = f"d{len(self._documents)}_"
            writer = (
                ArgumentsWriter(self.rules, document, prefix)
                if isinstance(document, NotatedArguments)
                else DocumentWriter(self.rules, document, prefix)
            )
            self._documents[document] = writer.write()
        return self._documents[document]
